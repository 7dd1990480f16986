#include "core/user.h"

Progress *user_progress(User *user)
{
    return user ? user->progress : NULL;
}

void user_notice(User *user, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (user && user->notice)
        user->notice(user, text);
}

gboolean user_confirm(User *user, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *question = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return user && user->confirm && user->confirm(user, question);
}
