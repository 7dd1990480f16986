/* The shell that npm, pnpm and Yarn 1 run package scripts with. It skips the install scripts of
 * dependencies that the user has not approved, and runs everything else.
 *
 * This keeps a package from running merely by being installed. It is no boundary: whatever already
 * runs in the guest can go round it. */
#include "guest/applets.h"

#include "guest/support.h"
#include "wire/install-scripts.h"
#include "wire/protocol.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MODULES "/node_modules/"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@/._~+-"

static const char *const install_events[] = {"preinstall", "install",     "postinstall", "prepare",
                                             "preprepare", "postprepare", "prepublish",  "prepack"};

/* Where npm, Yarn and pnpm build a dependency that comes from git. */
static const char *const checkout_folders[] = {"/_cacache/tmp/", "/yarn/v6/.tmp/", "/tmp/_tmp_"};

static const char *variable(const char *name)
{
    return getenv(name) ?: "";
}

static bool is_install_event(const char *event)
{
    for (size_t i = 0; i < COUNT_OF(install_events); i++) {
        if (strcmp(event, install_events[i]) == 0)
            return true;
    }
    return false;
}

static bool is_checkout(const char *folder)
{
    for (size_t i = 0; i < COUNT_OF(checkout_folders); i++) {
        if (strstr(folder, checkout_folders[i]))
            return true;
    }
    return false;
}

/* The text up to the first character that no name or version has, and so safe to print. */
static char *copy_word(const char *text)
{
    return guest_format("%.*s", (int)strspn(text, NAME_CHARACTERS), text);
}

static int name_length(const char *path)
{
    size_t length = strcspn(path, "/");
    return (int)(*path == '@' && path[length] ? length + 1 + strcspn(path + length + 1, "/")
                                              : length);
}

static bool file_mentions(const char *path, const char *text)
{
    scoped_memory char *content = guest_read_file(path);
    return content && strstr(content, text);
}

/* The name that the package in @folder is installed under. One that came bundled in another can
 * be called anything, so it goes by that other's name. */
static char *installed_name(const char *folder, bool *is_bundled)
{
    const char *name = strstr(folder, MODULES) + strlen(MODULES);
    for (const char *inner; !*is_bundled && (inner = strstr(name, MODULES));) {
        scoped_memory char *manifest =
            guest_format("%.*s/package.json", (int)(name - folder) + name_length(name), folder);
        *is_bundled = file_mentions(manifest, "\"bundleDependencies\"") ||
                      file_mentions(manifest, "\"bundledDependencies\"");
        if (!*is_bundled)
            name = inner + strlen(MODULES);
    }
    scoped_memory char *whole = guest_format("%.*s", name_length(name), name);
    return copy_word(whole);
}

/* From .../NAME/-/NAME-VERSION.tgz, which unlike its package.json a package does not write. */
static bool read_address(const char *url, char **name, char **version)
{
    const char *end = strstr(url, "/-/");
    const char *bare = end ? memrchr(url, '/', end - url) : NULL;
    const char *scope = bare ? memrchr(url, '/', bare - url) : NULL;
    const char *file = strrchr(url, '/');
    const char *suffix = scope ? strstr(file, ".tgz") : NULL;
    if (!suffix || strncmp(url, "http", strlen("http")) != 0 || strchr(bare, '%') ||
        strncmp(file, bare, end - bare) != 0 || suffix <= file + (end - bare))
        return false;
    const char *start = (scope[1] == '@' ? scope : bare) + 1;
    const char *number = file + (end - bare) + 1;
    scoped_memory char *written_name = guest_format("%.*s", (int)(end - start), start);
    scoped_memory char *written_version = guest_format("%.*s", (int)(suffix - number), number);
    *name = copy_word(written_name);
    *version = copy_word(written_version);
    return true;
}

static bool is_approved(const char *name, const char *version)
{
    scoped_memory char *approvals = guest_read_file(WIRE_APPROVED_SCRIPTS);
    scoped_memory char *any = guest_format("\"%s\"", name);
    scoped_memory char *one = guest_format("\"%s@%s\"", name, version);
    return approvals &&
           (strstr(approvals, "\"*\"") || strstr(approvals, any) || strstr(approvals, one));
}

/* Clients swallow the output of a script that succeeds, so this is the client's own stream. */
static int open_clients_stderr(void)
{
    scoped_fd client = (int)syscall(SYS_pidfd_open, getppid(), 0);
    int fd = (int)syscall(SYS_pidfd_getfd, client, STDERR_FILENO, 0);
    scoped_memory char *path = guest_format("/proc/%d/fd/2", getppid());
    if (fd < 0)
        fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? dup(STDERR_FILENO) : fd;
}

/* Lines of NAME, a tab, the client, a tab, and the folder of the install. */
static char *skipped_path(void)
{
    return guest_format("%s/.cache/vmctl-skipped-scripts", variable("HOME"));
}

static void note_skipped(const char *name, const char *folder)
{
    const char *modules = strstr(folder, MODULES);
    if (!modules || strchr(folder, '\n'))
        return;
    /* Yarn 1 cannot rebuild one package, but npm can do it in Yarn's tree. */
    bool is_pnpm = strncmp(variable("npm_config_user_agent"), "pnpm", strlen("pnpm")) == 0;
    scoped_memory char *line = guest_format("%s\t%s\t%.*s\n", name, is_pnpm ? "pnpm" : "npm",
                                            (int)(modules - folder), folder);
    scoped_memory char *path = skipped_path();
    scoped_memory char *cache = guest_format("%s/.cache", variable("HOME"));
    if (file_mentions(path, line) || !guest_make_folders(cache, getuid(), getgid()))
        return;
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    wire_write_all(fd, line, strlen(line));
}

static bool skip_unless_approved(const char *name, const char *version, const char *folder)
{
    if (is_approved(name, version))
        return false;
    scoped_fd output = open_clients_stderr();
    dprintf(output,
            "%svmctl: skipped the %s script of %s%s%s; to run it, on the host: "
            "vmctl packages allow --scripts %s\n",
            isatty(output) ? "\r\033[K" : "", variable("npm_lifecycle_event"), name,
            *version ? "@" : "", version, name);
    note_skipped(name, folder);
    return true;
}

static bool skips_script(void)
{
    if (!is_install_event(variable("npm_lifecycle_event")))
        return false;
    scoped_memory char *folder = getcwd(NULL, 0);
    if (!folder)
        return false;
    scoped_memory char *claimed = copy_word(variable("npm_package_name"));
    scoped_memory char *claimed_version = copy_word(variable("npm_package_version"));
    if (!strstr(folder, MODULES))
        return is_checkout(folder) && skip_unless_approved(claimed, claimed_version, folder);

    bool is_bundled = false;
    scoped_memory char *installed = installed_name(folder, &is_bundled);
    scoped_memory char *name = NULL;
    scoped_memory char *version = NULL;
    if (is_bundled)
        return skip_unless_approved(installed, "", folder);
    if (read_address(variable("npm_package_resolved"), &name, &version))
        return skip_unless_approved(name, version, folder);
    /* An alias can borrow an approved name, and so can a package.json. */
    return skip_unless_approved(installed, claimed_version, folder) ||
           (*claimed && skip_unless_approved(claimed, claimed_version, folder));
}

/* The variable that names this program overrides the script-shell of an .npmrc. */
static char *chosen_shell(const char *folder)
{
    scoped_memory char *path = guest_format("%s/.npmrc", folder);
    scoped_memory char *content = *folder ? guest_read_file(path) : NULL;
    char shell[256];
    for (char *rest = content, *line; (line = strsep(&rest, "\r\n"));) {
        if (sscanf(line, " script-shell = \"%255[^\"]", shell) == 1 ||
            sscanf(line, " script-shell = %255s", shell) == 1)
            return guest_format("%s", shell);
    }
    return NULL;
}

int applet_script_shell(int argc, char **argv)
{
    if (skips_script())
        return 0;
    scoped_memory char *shell = chosen_shell(variable("npm_config_local_prefix"))
                                    ?: chosen_shell(variable("INIT_CWD"))
                                    ?: chosen_shell(variable("HOME"));
    if (shell && strcmp(shell, WIRE_SCRIPT_SHELL) != 0)
        execvp(argv[0] = shell, argv);
    execvp(argv[0] = "sh", argv);
    perror("vmctl: cannot run sh");
    return WIRE_STATUS_NOT_FOUND;
}

static bool rebuild(const char *client, const char *name, const char *folder)
{
    if (chdir(folder) < 0 || access("node_modules", F_OK) < 0)
        return true;
    pid_t child = fork();
    if (child == 0) {
        /* pnpm has a gate of its own, and would not hand this package's scripts to the shell. */
        bool is_pnpm = strcmp(client, "pnpm") == 0;
        execlp(client, client, "rebuild", name,
               is_pnpm ? "--config.dangerously-allow-all-builds=true" : NULL, NULL);
        perror(client);
        _exit(WIRE_STATUS_NOT_FOUND);
    }
    int status = 1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* Returns whether all went well. What failed stays noted, for another try. */
static bool run_skipped(const char *name, const char *here)
{
    scoped_memory char *path = skipped_path();
    scoped_memory char *noted = guest_read_file(path);
    /* What pnpm's own gate held back never reached the shell. */
    scoped_memory char *state = guest_format("%s" MODULES ".modules.yaml", here);
    scoped_memory char *by_pnpm = guest_format("%s\tpnpm\t%s\n", name, here);
    bool adds_pnpm = file_mentions(state, name) && !strstr(noted ?: "", by_pnpm);
    scoped_memory char *lines = guest_format("%s%s", noted ?: "", adds_pnpm ? by_pnpm : "");

    scoped_memory char *left = NULL;
    size_t left_size;
    FILE *leaving = open_memstream(&left, &left_size);
    bool is_fine = true;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        const char *package = strsep(&line, "\t");
        const char *client = strsep(&line, "\t");
        bool matches = line && strcmp(package, name) == 0;
        if (!line || (matches && rebuild(client, name, line)))
            continue;
        is_fine &= !matches;
        fprintf(leaving, "%s\t%s\t%s\n", package, client, line);
    }
    fclose(leaving);
    return (!noted || guest_update_file(path, left, 0644)) && is_fine;
}

int applet_run_skipped_scripts(int argc, char **argv)
{
    scoped_memory char *here = getcwd(NULL, 0);
    bool is_fine = true;
    for (int i = 1; i < argc; i++)
        is_fine &= run_skipped(argv[i], here ?: "/");
    return !is_fine;
}
