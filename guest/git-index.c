#include "guest/git-index.h"

#include "guest/git-refs.h"
#include "guest/support.h"
#include "wire/git-sync.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_OFFERS 16
#define LONGEST_ID 32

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

static GitIndex offers[MOST_OFFERS];
static size_t offer_count;

static bool write_index(const char *path, const GitIndex *index)
{
    /* Git trusts no entry that is as new as the index, so the index must be no newer here. */
    struct timespec written = {.tv_sec = index->written};
    return git_refs_put_file(path, index->bytes, index->size) &&
           utimensat(AT_FDCWD, path, (struct timespec[]){written, written}, 0) == 0;
}

bool git_index_offer(const GitIndex *index)
{
    scoped_memory char *path = guest_format("%s/index", index->worktree);
    scoped_memory char *head_key = guest_format("%s/HEAD", index->worktree);
    scoped_memory char *head = git_refs_read(head_key);
    scoped_memory char *commit = git_refs_resolve(head);
    if (!git_refs_has(".", path))
        return !git_refs_same(commit, index->commit) || write_index(path, index);
    char *bytes = offer_count < MOST_OFFERS ? malloc(index->size) : NULL;
    if (bytes)
        offers[offer_count++] = (GitIndex){strdup(index->worktree),
                                           memcpy(bytes, index->bytes, index->size),
                                           index->size,
                                           strdup(index->commit),
                                           index->written,
                                           strdup(index->old_tree)};
    return true;
}

/* Git caches the tree that an index holds, and strikes it out when anything is staged. By
 * gitformat-index(5) that is "TREE", four bytes of length, a NUL, "ENTRIES SUBTREES", a newline
 * and the ID. An index of a later version than 2 may carry flags, such as a sparse checkout's. */
static bool holds_only(const char *bytes, size_t size, const char *tree)
{
    static const char header[] = {'D', 'I', 'R', 'C', 0, 0, 0, 2};
    char id[LONGEST_ID];
    size_t length = strlen(tree) / 2;
    if (length == 0 || length > sizeof id || size < sizeof header ||
        memcmp(bytes, header, sizeof header) != 0)
        return false;
    for (size_t i = 0; i < length; i++)
        id[i] = (char)strtol((char[]){tree[2 * i], tree[2 * i + 1], '\0'}, NULL, 16);
    const char *found = memmem(bytes, size, id, length);
    const char *nul = found && found[-1] == '\n' ? memrchr(bytes, '\0', found - bytes) : NULL;
    return nul && nul - bytes > 8 && memcmp(nul - 8, "TREE", 4) == 0;
}

/* With nothing staged the host's index will do, and git need not start. */
static bool take_offer(const char *worktree, const char *path, const char *commit)
{
    const GitIndex *offer = offers;
    while (offer < offers + offer_count &&
           !(git_refs_same(offer->worktree, worktree) && git_refs_same(offer->commit, commit)))
        offer++;
    scoped_fd fd = offer < offers + offer_count ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    char *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return false;
    bool is_unstaged = holds_only(bytes, status.st_size, offer->old_tree);
    munmap(bytes, status.st_size);
    return is_unstaged && write_index(path, offer);
}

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
        const char *folder = get_current_dir_name();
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

bool git_index_move(const char *worktree, const char *from, const char *to)
{
    scoped_memory char *index = guest_format("%s/index", worktree);
    if (git_refs_same(from, to) || !git_refs_has(".", index))
        return true;
    if (!git_refs_lock(index))
        return false;
    bool moved = take_offer(worktree, index, to) ||
                 rebuild_index(worktree, index, from ? from : git_sync_empty_tree(to),
                               to ? to : git_sync_empty_tree(from));
    git_refs_unlock(index);
    return moved;
}
