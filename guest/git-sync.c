#include "guest/git-sync.h"

#include "guest/git-refs.h"
#include "guest/support.h"
#include "wire/git-sync.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define GENERATION "vmctl-generation"
#define MOST_WORDS 5

/* Run when the host's commit and the guest's staged work touch the same file. The worktree is
 * the host's too and has moved on already, so the index goes into the stash as "git stash" would
 * put it, and starts again from the new commit. An index with conflicts has no tree to keep. */
static const char set_aside_script[] =
    "export GIT_AUTHOR_NAME=vmctl GIT_AUTHOR_EMAIL=vmctl@localhost;"
    "export GIT_COMMITTER_NAME=vmctl GIT_COMMITTER_EMAIL=vmctl@localhost;"
    "message='staged before a commit from the host';"
    "keep() { git commit-tree --no-gpg-sign -m \"$message\" \"$@\" \"$tree\"; };"
    "if tree=$(git write-tree) && [ \"$tree\" != \"$(git rev-parse \"$1^{tree}\")\" ]; then"
    "  base=$(git rev-parse -q --verify \"$1^{commit}\" || tree=$1 keep || keep) &&"
    "  index=$(keep -p \"$base\") && stash=$(keep -p \"$base\" -p \"$index\") &&"
    "  git stash store -m \"$message\" \"$stash\" && echo \"stashed $3 -\" >&3 || exit;"
    "fi;"
    "git read-tree --reset -i \"$2\"";

static const char *folder;

static bool same(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

static char *read_line_of(const char *worktree, const char *name)
{
    scoped_memory char *path = guest_format("%s/%s", worktree, name);
    return git_refs_first_line(path);
}

static bool has(const char *worktree, const char *name)
{
    scoped_memory char *path = guest_format("%s/%s", worktree, name);
    struct stat status;
    /* A power cut can leave a new file empty. */
    return stat(path, &status) == 0 && (status.st_size > 0 || S_ISDIR(status.st_mode));
}

static char *read_head(const char *worktree)
{
    scoped_memory char *key = guest_format("%s/HEAD", worktree);
    return git_refs_read(key);
}

static bool is_busy(const char *worktree)
{
    const char *const marks[] = {GIT_SYNC_BUSY_MARKS};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (has(worktree, marks[i]))
            return true;
    }
    return false;
}

static char *branch_being_rebased(const char *worktree)
{
    char *branch = read_line_of(worktree, "rebase-merge/head-name");
    return branch ? branch : read_line_of(worktree, "rebase-apply/head-name");
}

static glob_t list_worktrees(void)
{
    glob_t found = {0};
    glob(".", 0, NULL, &found);
    glob("worktrees/*", GLOB_APPEND, NULL, &found);
    return found;
}
#define scoped_glob __attribute__((cleanup(globfree))) glob_t

/* Returns the exit status of @argv, run in the worktree with @index for its index. Its
 * descriptor 3 is the report. */
static int run_in(const char *worktree, const char *index, const char *const *argv)
{
    fflush(stdout);
    pid_t pid = fork();
    if (pid == 0) {
        scoped_memory char *link_path = guest_format("%s/gitdir", worktree);
        char *top = guest_read_file(link_path);
        char *slash = top ? strrchr(top, '/') : NULL;
        if (!slash)
            _exit(WIRE_STATUS_FAILED);
        *slash = '\0';
        putenv(guest_format("GIT_DIR=%s/%s", folder, worktree));
        putenv(guest_format("GIT_INDEX_FILE=%s/%s", folder, index));
        if (dup2(STDOUT_FILENO, 3) >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 &&
            chdir(top) == 0)
            execvp(argv[0], (char *const *)argv);
        _exit(WIRE_STATUS_NOT_FOUND);
    }
    int status;
    return pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                           : WIRE_STATUS_FAILED;
}

/* The caller holds @index's lock, so git works on a second name for it. */
static bool rebuild_index(const char *worktree, const char *index, const char *from, const char *to)
{
    scoped_memory char *draft = guest_format("%s.vmctl", index);
    git_refs_unlock(draft);
    unlink(draft);
    if (link(index, draft) < 0)
        return false;
    int status = run_in(worktree, draft,
                        (const char *[]){"git", "-c", "core.hooksPath=/dev/null", "read-tree", "-m",
                                         "-i", from, to, NULL});
    /* In an image without git nothing is staged, and the host replaces a missing index. */
    if (status == WIRE_STATUS_NOT_FOUND)
        return unlink(index) == 0;
    const char *const set_aside[] = {"sh", "-c", set_aside_script, "sh", from, to, worktree, NULL};
    return (status == 0 || run_in(worktree, draft, set_aside) == 0) && rename(draft, index) == 0;
}

static bool move_index(const char *worktree, const char *from, const char *to)
{
    scoped_memory char *index = guest_format("%s/index", worktree);
    if (same(from, to) || !has(".", index))
        return true;
    if (!git_refs_lock(index))
        return false;
    bool moved = rebuild_index(worktree, index, from ? from : git_sync_empty_tree(to),
                               to ? to : git_sync_empty_tree(from));
    git_refs_unlock(index);
    return moved;
}

static bool move_head(const char *key, const char *old, const char *new)
{
    scoped_memory char *worktree = strndup(key, strlen(key) - strlen("/HEAD"));
    scoped_memory char *from = git_refs_resolve(old);
    scoped_memory char *to = git_refs_resolve(new);
    if (is_busy(worktree) || !move_index(worktree, from, to) || !git_refs_write(key, new))
        return false;
    git_refs_log(key, from, to);
    return true;
}

static bool is_the_hosts(const char *worktree)
{
    return same(worktree, ".") ||
           strncmp(worktree, GIT_SYNC_WORKTREE_PREFIX, strlen(GIT_SYNC_WORKTREE_PREFIX)) == 0;
}

static bool move_branch(const char *key, const char *old, const char *new)
{
    scoped_glob worktrees = list_worktrees();
    for (size_t i = 0; i < worktrees.gl_pathc; i++) {
        const char *worktree = worktrees.gl_pathv[i];
        scoped_memory char *head = read_head(worktree);
        scoped_memory char *rebased = branch_being_rebased(worktree);
        if (same(rebased, key))
            return false;
        /* The files of a worktree that the guest made would stay behind. */
        if (same(head, key) && (!new || !is_the_hosts(worktree) || is_busy(worktree) ||
                                !move_index(worktree, old, new)))
            return false;
    }
    if (!git_refs_write(key, new))
        return false;
    if (!git_sync_is_symbolic(old) && !git_sync_is_symbolic(new))
        git_refs_log(key, old, new);
    return true;
}

static void move(const char *key, const char *old_word, const char *new_word)
{
    const char *old = same(old_word, GIT_SYNC_NONE) ? NULL : old_word;
    const char *new = same(new_word, GIT_SYNC_NONE) ? NULL : new_word;
    if (!git_refs_lock(key))
        return;
    scoped_memory char *now = git_refs_read(key);
    bool moved = same(now, old);
    if (!git_sync_is_symbolic(key))
        moved = moved && move_head(key, old, new);
    else if (strncmp(key, "refs/heads/", 11) == 0)
        moved = moved && move_branch(key, old, new);
    else
        moved = moved && git_refs_write(key, new);
    git_refs_unlock(key);
    if (moved)
        printf("moved %s %s\n", key, new_word);
}

static bool put_index(char **words, const char *bytes, size_t size)
{
    const char *worktree = words[1];
    scoped_memory char *index = guest_format("%s/index", worktree);
    scoped_memory char *head = read_head(worktree);
    scoped_memory char *commit = git_refs_resolve(head);
    if (has(".", index) || !same(commit, words[3]))
        return true;
    /* Git trusts no entry that is as new as the index, so the index must be no newer here. */
    struct timespec written = {.tv_sec = strtoll(words[4], NULL, 10)};
    return git_refs_put_file(index, bytes, size) &&
           utimensat(AT_FDCWD, index, (struct timespec[]){written, written}, 0) == 0;
}

static bool put(char **words, bool obey)
{
    size_t size = strtoull(words[2], NULL, 10);
    scoped_memory char *bytes = malloc(size + 1);
    if (!bytes || fread(bytes, 1, size, stdin) != size)
        return false;
    if (!obey || (same(words[0], "default") && has(".", words[1])))
        return true;
    return same(words[0], "index") ? put_index(words, bytes, size)
                                   : git_refs_put_file(words[1], bytes, size);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

static bool follow_orders(void)
{
    scoped_memory char *found = git_refs_first_line(GENERATION);
    scoped_memory char *next = NULL;
    scoped_memory char *line = NULL;
    size_t capacity = 0;
    bool obey = false;
    printf("folder generation %s\n", found ? found : GIT_SYNC_NONE);
    while (getline(&line, &capacity, stdin) > 0) {
        char *words[MOST_WORDS];
        char *rest = line;
        for (size_t i = 0; i < MOST_WORDS; i++)
            words[i] = rest ? strsep(&rest, " \n") : "";
        if (same(words[0], "generation")) {
            obey = same(words[1], found ? found : GIT_SYNC_NONE);
            free(next);
            next = obey || found ? strdup(words[2]) : NULL;
        } else if (same(words[0], "move")) {
            if (obey)
                move(words[1], words[2], words[3]);
        } else if (same(words[0], "forget")) {
            if (obey)
                nftw(words[1], remove_entry, 16, FTW_DEPTH | FTW_PHYS);
        } else if (same(words[0], "folder")) {
            if (obey)
                mkdir(words[1], 0777);
        } else if (!put(words, obey)) {
            return guest_fail("cannot write %s", words[1]);
        }
    }
    /* Last, so that a folder has a generation only once it is whole. */
    return !next || git_refs_put_file(GENERATION, next, strlen(next)) ||
           guest_fail("cannot write " GENERATION);
}

static void report(void)
{
    /* HEADs come before branches, because git makes a branch before it switches to it. */
    scoped_glob worktrees = list_worktrees();
    for (size_t i = 0; i < worktrees.gl_pathc; i++) {
        const char *worktree = worktrees.gl_pathv[i];
        scoped_memory char *head = read_head(worktree);
        scoped_memory char *rebased = branch_being_rebased(worktree);
        if (head)
            printf("ref %s/HEAD %s\n", worktree, head);
        if (is_busy(worktree))
            printf("busy %s %s\n", worktree,
                   git_sync_is_symbolic(rebased) ? rebased : GIT_SYNC_NONE);
        if (!has(worktree, "index"))
            printf("unindexed %s " GIT_SYNC_NONE "\n", worktree);
    }
    git_refs_report();

    scoped_memory char *stashes = guest_read_file("logs/refs/stash");
    int count = 0;
    for (const char *at = stashes; at && *at; at++)
        count += *at == '\n';
    printf("folder stashes %d\n", count);
}

int applet_git_sync(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: git-sync FOLDER\n", stderr);
        return WIRE_STATUS_FAILED;
    }
    folder = argv[1];
    /* The user and root both run git here, as core.sharedRepository says. */
    umask(0);
    bool entered = chdir(folder) == 0 || (mkdir(folder, 0777) == 0 && chdir(folder) == 0) ||
                   guest_fail("cannot create %s", folder);
    if (!entered || !follow_orders()) {
        fprintf(stderr, "%s\n", guest_failure());
        return WIRE_STATUS_FAILED;
    }
    report();
    return fflush(stdout) == 0 ? 0 : WIRE_STATUS_FAILED;
}
