/* A scratch folder in which the git tests run shell scripts, away from the user's own config. */
#pragma once

#include "common/files.h"
#include "common/process.h"

#include <stdlib.h>
#include <unistd.h>

static char *scratch;

/* Runs the script in the scratch folder and returns its output, trimmed. It must succeed. */
static inline char *sh_output(const char *script)
{
    g_autoptr(GError) error = NULL;
    char *output = NULL;
    if (!process_run((const char *[]){"sh", "-ec", script, NULL}, NULL, &output, &error))
        g_error("%s: %s", script, error->message);
    return g_strchomp(output);
}

static inline void sh(const char *script)
{
    g_free(sh_output(script));
}

#define assert_prints(script, expected)                                                            \
    G_STMT_START                                                                                   \
    {                                                                                              \
        g_autofree char *printed = sh_output(script);                                              \
        g_assert_cmpstr(printed, ==, expected);                                                    \
    }                                                                                              \
    G_STMT_END

/* Leaves a repository with one commit in "main". */
static inline void scratch_enter(void)
{
    g_autofree char *made = g_dir_make_tmp("vmctl-git-XXXXXX", NULL);
    scratch = realpath(made, NULL);
    g_assert_cmpint(chdir(scratch), ==, 0);
    g_setenv("HOME", scratch, TRUE);
    g_setenv("GIT_CONFIG_NOSYSTEM", "1", TRUE);
    g_unsetenv("XDG_CONFIG_HOME");
    sh("printf '[user]\\nname=Test\\nemail=test@example.com\\n[protocol "
       "\"file\"]\\nallow=always\\n'"
       " > .gitconfig; git init -q -b main main; cd main; echo hello > README; git add .;"
       " git commit -qm First");
}

static inline void scratch_leave(void)
{
    g_assert_cmpint(chdir("/"), ==, 0);
    g_assert_true(folder_remove_tree(scratch, NULL));
    g_clear_pointer(&scratch, free);
}
