/* The user at a terminal, or a script: progress, notices and questions on standard error. */
#pragma once

#include "core/user.h"

/* With @agrees, every question is answered yes unasked. Without a terminal, no. */
User *terminal_user(gboolean agrees);

/* Prints "vmctl: " and the sanitized text on standard error. */
void terminal_user_tell(const char *text);
