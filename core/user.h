/* How core talks to whoever asked for something. A NULL User is told nothing and agrees to nothing,
 * and any member may be NULL. */
#pragma once

#include "common/progress.h"

typedef struct User User;

struct User {
    Progress *progress;
    /* The text is not sanitized, and may have several lines. */
    void (*notice)(User *user, const char *text);
    gboolean (*confirm)(User *user, const char *question);
    void *data;
};

Progress *user_progress(User *user);
void user_notice(User *user, const char *format, ...) G_GNUC_PRINTF(2, 3);
gboolean user_confirm(User *user, const char *format, ...) G_GNUC_PRINTF(2, 3);
