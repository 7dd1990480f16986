#include "guest/git-sync.h"

#include "guest/git-index.h"
#include "guest/git-refs.h"
#include "guest/support.h"
#include "wire/git-sync.h"

#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define GENERATION "vmctl-generation"
#define MOST_WORDS 6

static char *read_line_of(const char *worktree, const char *name)
{
    scoped_memory char *path = guest_format("%s/%s", worktree, name);
    return git_refs_first_line(path);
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
        if (git_refs_has(worktree, marks[i]))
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

static bool move_head(const char *key, const char *old, const char *new)
{
    scoped_memory char *worktree = strndup(key, strlen(key) - strlen("/HEAD"));
    scoped_memory char *from = git_refs_resolve(old);
    scoped_memory char *to = git_refs_resolve(new);
    if (is_busy(worktree) || !git_index_move(worktree, from, to) || !git_refs_write(key, new))
        return false;
    git_refs_log(key, from, to);
    return true;
}

static bool is_the_hosts(const char *worktree)
{
    return git_refs_same(worktree, ".") ||
           strncmp(worktree, GIT_SYNC_WORKTREE_PREFIX, strlen(GIT_SYNC_WORKTREE_PREFIX)) == 0;
}

static bool move_branch(const char *key, const char *old, const char *new)
{
    scoped_glob worktrees = list_worktrees();
    for (size_t i = 0; i < worktrees.gl_pathc; i++) {
        const char *worktree = worktrees.gl_pathv[i];
        scoped_memory char *head = read_head(worktree);
        scoped_memory char *rebased = branch_being_rebased(worktree);
        if (git_refs_same(rebased, key))
            return false;
        /* The files of a worktree that the guest made would stay behind. */
        if (git_refs_same(head, key) && (!new || !is_the_hosts(worktree) || is_busy(worktree) ||
                                         !git_index_move(worktree, old, new)))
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
    const char *old = git_refs_same(old_word, GIT_SYNC_NONE) ? NULL : old_word;
    const char *new = git_refs_same(new_word, GIT_SYNC_NONE) ? NULL : new_word;
    if (!git_refs_lock(key))
        return;
    scoped_memory char *now = git_refs_read(key);
    bool moved = git_refs_same(now, old);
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

static bool put(char **words, bool obey)
{
    size_t size = strtoull(words[2], NULL, 10);
    scoped_memory char *bytes = malloc(size + 1);
    if (!bytes || fread(bytes, 1, size, stdin) != size)
        return false;
    if (!obey || (git_refs_same(words[0], "default") && git_refs_has(".", words[1])))
        return true;
    if (!git_refs_same(words[0], "index"))
        return git_refs_put_file(words[1], bytes, size);
    return git_index_offer(
        &(GitIndex){words[1], bytes, size, words[3], strtoll(words[4], NULL, 10), words[5]});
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
        if (git_refs_same(words[0], "generation")) {
            obey = git_refs_same(words[1], found ? found : GIT_SYNC_NONE);
            free(next);
            next = obey || found ? strdup(words[2]) : NULL;
        } else if (git_refs_same(words[0], "move")) {
            if (obey)
                move(words[1], words[2], words[3]);
        } else if (git_refs_same(words[0], "forget")) {
            if (obey)
                nftw(words[1], remove_entry, 16, FTW_DEPTH | FTW_PHYS);
        } else if (git_refs_same(words[0], "folder")) {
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
        if (!git_refs_has(worktree, "index"))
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
    const char *folder = argv[1];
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
