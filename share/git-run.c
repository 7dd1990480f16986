#include "share/git-run.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define TIME_LIMIT_MS 120000
#define OUTPUT_LIMIT (128 << 20)
#define COMPLAINT_LIMIT 1000
#define HEAP_LIMIT ((rlim_t)4 << 30)

static const char *const fixed_settings[] = {"core.hooksPath=/dev/null",
                                             "core.fsmonitor=false",
                                             "core.alternateRefsCommand=true",
                                             "gc.auto=0",
                                             "maintenance.auto=false",
                                             "log.showSignature=false",
                                             "submodule.recurse=false",
                                             "diff.ignoreSubmodules=all",
                                             "color.ui=false",
                                             NULL};

static const char *const fixed_environment[] = {"GIT_ALLOW_PROTOCOL=",
                                                "GIT_NO_LAZY_FETCH=1",
                                                "GIT_OPTIONAL_LOCKS=0",
                                                "GIT_LITERAL_PATHSPECS=1",
                                                "GIT_NO_REPLACE_OBJECTS=1",
                                                "LC_ALL=C",
                                                NULL};

/* The caller may be a hook, whose variables name another repository or index. These only say
 * where the user's own settings are. */
static const char *const kept_variables[] = {"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
                                             "GIT_CONFIG_NOSYSTEM", NULL};

/* These touch neither index, worktree nor ref, so no filter or configured hook can start. */
static const char *const inert_commands[] = {
    "cat-file", "config",     "diff-tree", "for-each-ref", "index-pack",     "log", "ls-files",
    "ls-tree",  "merge-base", "rev-list",  "rev-parse",    "unpack-objects", NULL};

static const char *const diffing_commands[] = {"diff", "log", "show", NULL};

const char *git_next_field(const GString *output, gsize *offset)
{
    if (*offset >= output->len)
        return NULL;
    const char *field = output->str + *offset;
    *offset += strlen(field) + 1;
    return field;
}

typedef struct {
    GPtrArray *variables;
    guint settings;
} Environment;

/* Unlike with -c, the key may hold any character. */
static void add_setting(Environment *environment, const char *key, const char *value)
{
    guint n = environment->settings++;
    g_ptr_array_add(environment->variables, g_strdup_printf("GIT_CONFIG_KEY_%u=%s", n, key));
    g_ptr_array_add(environment->variables, g_strdup_printf("GIT_CONFIG_VALUE_%u=%s", n, value));
}

static void add_settings(Environment *environment, const char *const *settings)
{
    for (; settings && *settings; settings++) {
        g_auto(GStrv) sides = g_strsplit(*settings, "=", 2);
        add_setting(environment, sides[0], sides[1]);
    }
}

static void add_variables(Environment *environment, const char *const *variables)
{
    for (; variables && *variables; variables++)
        g_ptr_array_add(environment->variables, g_strdup(*variables));
}

/* Git has no switch for all filters or all configured hooks, so each is turned off by name. */
static void disarm(Environment *environment, const GString *configured)
{
    gsize offset = 0;
    for (const char *key; (key = git_next_field(configured, &offset));) {
        if (g_str_has_prefix(key, "filter.")) {
            add_setting(environment, key, g_str_has_suffix(key, ".required") ? "false" : "");
        } else if (g_str_has_prefix(key, "hook.") && g_str_has_suffix(key, ".command")) {
            int stem = (int)(strlen(key) - strlen("command"));
            g_autofree char *enabled = g_strdup_printf("%.*senabled", stem, key);
            add_setting(environment, enabled, "false");
        }
    }
}

static GStrv make_environment(const GitRepo *repo, const GitOptions *options,
                              const GString *configured)
{
    Environment environment = {g_ptr_array_new(), 0};
    g_auto(GStrv) inherited = g_get_environ();
    for (char **variable = inherited; *variable; variable++) {
        g_autofree char *name = g_strndup(*variable, strcspn(*variable, "="));
        if (g_strv_contains(kept_variables, name) ||
            !(g_str_has_prefix(name, "GIT_") || g_str_equal(name, "LC_ALL")))
            g_ptr_array_add(environment.variables, g_strdup(*variable));
    }
    add_variables(&environment, fixed_environment);
    add_variables(&environment, options->environment);
    add_settings(&environment, fixed_settings);
    add_settings(&environment, options->settings);
    if (configured)
        disarm(&environment, configured);
    GPtrArray *variables = environment.variables;
    g_ptr_array_add(variables, g_strconcat("GIT_DIR=", repo->git_dir, NULL));
    g_ptr_array_add(variables, g_strconcat("GIT_WORK_TREE=", repo->worktree, NULL));
    g_ptr_array_add(variables, g_strdup_printf("GIT_CONFIG_COUNT=%u", environment.settings));
    g_ptr_array_add(variables, NULL);
    return (GStrv)g_ptr_array_free(variables, FALSE);
}

static GStrv make_argv(const char *program, const char *const *arguments)
{
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, program, "--no-pager", arguments[0], NULL);
    if (g_strv_contains(diffing_commands, arguments[0]))
        g_strv_builder_add_many(argv, "--no-ext-diff", "--no-textconv", NULL);
    g_strv_builder_addv(argv, (const char **)arguments + 1);
    return g_strv_builder_end(argv);
}

static int open_input(const GitOptions *options, GError **error)
{
    auto_fd fd = options->input_path ? open(options->input_path, O_RDONLY | O_CLOEXEC)
                                     : memfd_create("git-input", MFD_CLOEXEC);
    const char *text = options->input;
    if (fd >= 0 && (!text || (fd_write_all(fd, text, strlen(text)) && lseek(fd, 0, SEEK_SET) == 0)))
        return g_steal_fd(&fd);
    error_errno(error, "cannot prepare git's input");
    return -1;
}

static void confine(gpointer unused)
{
    setrlimit(RLIMIT_DATA, &(struct rlimit){HEAP_LIMIT, HEAP_LIMIT});
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Reads both pipes to their ends. FALSE if a limit is reached first. */
static gboolean collect(int out, int err, GString *output, GString *complaint)
{
    struct pollfd pipes[] = {{.fd = out, .events = POLLIN}, {.fd = err, .events = POLLIN}};
    gint64 deadline = deadline_after(TIME_LIMIT_MS);
    while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
        if (output->len > OUTPUT_LIMIT || g_get_monotonic_time() > deadline)
            return FALSE;
        if (poll(pipes, 2, 1000) <= 0)
            continue;
        for (int i = 0; i < 2; i++) {
            char chunk[65536];
            if (!pipes[i].revents)
                continue;
            ssize_t count = TEMP_FAILURE_RETRY(read(pipes[i].fd, chunk, sizeof chunk));
            if (count <= 0)
                pipes[i].fd = -1;
            else
                g_string_append_len(i == 0 ? output : complaint, chunk, count);
        }
        g_string_truncate(complaint, COMPLAINT_LIMIT);
    }
    return TRUE;
}

static GString *spawn(const GitRepo *repo, const char *const *arguments, const GitOptions *options,
                      const GString *configured, GError **error)
{
    g_autofree char *program = program_find_host("git", "git", error);
    auto_fd input = program ? open_input(options, error) : -1;
    if (input < 0)
        return NULL;
    g_auto(GStrv) argv = make_argv(program, arguments);
    g_auto(GStrv) environment = make_environment(repo, options, configured);
    GPid pid;
    auto_fd out = -1;
    auto_fd err = -1;
    if (!g_spawn_async_with_pipes_and_fds(
            repo->worktree, (const char *const *)argv, (const char *const *)environment,
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES, confine, NULL, input, -1, -1, NULL,
            NULL, 0, &pid, NULL, &out, &err, error))
        return NULL;

    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GString) complaint = g_string_new(NULL);
    gboolean whole = collect(out, err, output, complaint);
    /* SIGTERM lets git take its lock files with it. */
    if (!whole)
        kill(pid, SIGTERM);
    int status = process_reap(pid, whole ? TIME_LIMIT_MS : 2000);
    if (whole && status == 0)
        return g_steal_pointer(&output);

    g_autofree char *said = text_sanitize(g_strstrip(g_strdelimit(complaint->str, "\n", ' ')));
    g_autofree char *end = process_describe_end(status);
    if (whole)
        error_set(error, VMCTL_ERROR_FAILED, "git %s: %s", arguments[0], *said ? said : end);
    else
        error_set(error, VMCTL_ERROR_TIMEOUT, "git %s took over %d s or printed over %d MiB",
                  arguments[0], TIME_LIMIT_MS / 1000, OUTPUT_LIMIT >> 20);
    return NULL;
}

GString *git_run(const GitRepo *repo, const char *const *arguments, const GitOptions *options,
                 GError **error)
{
    const GitOptions none = {0};
    g_autoptr(GString) configured = NULL;
    if (!g_strv_contains(inert_commands, arguments[0])) {
        configured =
            spawn(repo, GIT_ARGS("config", "-z", "--name-only", "--list"), &none, NULL, error);
        if (!configured)
            return NULL;
    }
    return spawn(repo, arguments, options ? options : &none, configured, error);
}

gboolean git_do(const GitRepo *repo, const char *const *arguments, const GitOptions *options,
                GError **error)
{
    g_autoptr(GString) output = git_run(repo, arguments, options, error);
    return output != NULL;
}

static char *ask(const GitRepo *repo, const char *const *arguments, const char *input,
                 GError **error)
{
    GString *output = git_run(repo, arguments, &(GitOptions){.input = input}, error);
    if (output && output->len > 0 && output->str[output->len - 1] == '\n')
        g_string_truncate(output, output->len - 1);
    return output ? g_string_free(output, FALSE) : NULL;
}

char *git_ask(const GitRepo *repo, const char *const *arguments, GError **error)
{
    return ask(repo, arguments, NULL, error);
}

GStrv git_lines(const GitRepo *repo, const char *const *arguments, const char *input,
                GError **error)
{
    g_autofree char *text = ask(repo, arguments, input, error);
    return text ? g_strsplit(text, "\n", -1) : NULL;
}
