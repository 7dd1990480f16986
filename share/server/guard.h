/* Decides whether the guest may make a change. Every function returns 0, or an errno after it has
 * reported the refusal. @action is a verb for the report. */
#pragma once

#include "share/server/place.h"

#include <sys/vfs.h>

/* Changing what is at @place, or giving it another name. */
int guard_change(const Place *place, const char *action);

/* Writing to the file there, which changes it under all its names. */
int guard_change_in_place(const Place *place);

int guard_mode(const Place *place, mode_t mode);

/* Putting an entry of @type at @place. */
int guard_create(const Place *place, mode_t type, const char *action);

int guard_remove(const Place *place);

/* Renaming, with all that lies beneath a folder. */
int guard_move(const Place *from, const Place *to);

/* The guest looked for @place in vain. That is reported if the host has a hidden file there. */
void guard_note_missing(const Place *place);

/* Using @bytes more on the file system of @fd. @path is for the report. */
int guard_space(Export *export, const char *path, int fd, guint64 bytes);

/* Takes what guests must leave free out of @space. */
void guard_subtract_reserve(struct statfs *space);

/* Reports a refusal, for one of the reasons in share/file-server.h, and returns @failure. */
int guard_refuse(Export *export, const char *path, const char *action, const char *reason,
                 int failure);
