/* The refs of the git folder that is the current folder, read and written as git does, with its
 * locks. Starting git for this would cost ten times as much under emulation.
 * Keys and values are those of wire/git-sync.h; NULL is no value. The caller frees results. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Every file is renamed into place from here, which tells the watcher that the host wrote it. */
#define GIT_REFS_TEMPORARY "vmctl-tmp"

/* Replaces the file atomically, making the folders above it. */
bool git_refs_put_file(const char *path, const void *bytes, size_t length);

bool git_refs_same(const char *one, const char *other);

/* Whether @folder has a folder or file @name. An empty file, as a power cut leaves, is none. */
bool git_refs_has(const char *folder, const char *name);

/* NULL if the file is missing or its first line empty. */
char *git_refs_first_line(const char *path);

/* Takes or drops git's lock on the file at @path. A lock that a killed applet left is taken over.
 */
bool git_refs_lock(const char *path);
void git_refs_unlock(const char *path);

char *git_refs_read(const char *key);

/* The object that @value is or names. */
char *git_refs_resolve(const char *value);

/* The caller holds @key's lock. */
bool git_refs_write(const char *key, const char *value);

/* Adds to @key's reflog, so that git can bring @old_id back. */
void git_refs_log(const char *key, const char *old_id, const char *new_id);

/* Prints a "ref" line for every branch, tag and remote-tracking branch. */
void git_refs_report(void);
