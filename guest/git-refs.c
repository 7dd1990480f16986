#include "guest/git-refs.h"

#include "guest/support.h"
#include "wire/git-sync.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PACKED "packed-refs"

/* Our locks are symbolic links with this target: git sees a lock, and we see whose it is. */
#define LOCK_MARK "vmctl"

static void make_folders_above(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        scoped_memory char *folder = strndup(path, slash - path);
        if (access(folder, F_OK) < 0)
            mkdir(folder, 0777);
    }
}

bool git_refs_put_file(const char *path, const void *bytes, size_t length)
{
    scoped_fd fd = open(GIT_REFS_TEMPORARY, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || !wire_write_all(fd, bytes, length))
        return false;
    if (rename(GIT_REFS_TEMPORARY, path) == 0)
        return true;
    /* Git leaves a folder behind when it deletes the last ref in it. */
    if (errno == EISDIR)
        rmdir(path);
    make_folders_above(path);
    return rename(GIT_REFS_TEMPORARY, path) == 0;
}

bool git_refs_same(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

bool git_refs_has(const char *folder, const char *name)
{
    scoped_memory char *path = guest_format("%s/%s", folder, name);
    struct stat status;
    return stat(path, &status) == 0 && (status.st_size > 0 || S_ISDIR(status.st_mode));
}

char *git_refs_first_line(const char *path)
{
    scoped_memory char *text = guest_read_file(path);
    size_t length = text ? strcspn(text, "\n") : 0;
    return length ? strndup(text, length) : NULL;
}

bool git_refs_lock(const char *path)
{
    scoped_memory char *lock = guest_format("%s.lock", path);
    char target[sizeof LOCK_MARK];
    make_folders_above(lock);
    return symlink(LOCK_MARK, lock) == 0 || readlink(lock, target, sizeof target) > 0;
}

void git_refs_unlock(const char *path)
{
    scoped_memory char *lock = guest_format("%s.lock", path);
    unlink(lock);
}

/* Borrowed. Git replaces the file whole, so it is read again only when it is another file. */
static const char *packed_refs(void)
{
    static char *text;
    static struct stat known;
    struct stat now = {0};
    stat(PACKED, &now);
    if (now.st_ino != known.st_ino || now.st_size != known.st_size ||
        now.st_ctim.tv_nsec != known.st_ctim.tv_nsec) {
        free(text);
        text = guest_read_file(PACKED);
        known = now;
    }
    return text ? text : "";
}

static const char *find_packed(const char *packed, const char *key)
{
    scoped_memory char *ending = guest_format(" %s\n", key);
    const char *line = strstr(packed, ending);
    while (line && line > packed && line[-1] != '\n')
        line--;
    return line;
}

static char *read_loose(const char *key)
{
    scoped_memory char *line = git_refs_first_line(key);
    return line ? strdup(strncmp(line, "ref: ", 5) == 0 ? line + 5 : line) : NULL;
}

char *git_refs_read(const char *key)
{
    char *value = read_loose(key);
    const char *line = value ? NULL : find_packed(packed_refs(), key);
    return line ? strndup(line, strcspn(line, " ")) : value;
}

char *git_refs_resolve(const char *value)
{
    if (git_sync_is_symbolic(value))
        return git_refs_read(value);
    return value ? strdup(value) : NULL;
}

static bool delete_packed(const char *key)
{
    if (!git_refs_lock(PACKED))
        return false;
    const char *packed = packed_refs();
    const char *line = find_packed(packed, key);
    bool done = true;
    if (line) {
        const char *rest = strchr(line, '\n') + 1;
        if (*rest == '^') /* what the tag peels to */
            rest += strcspn(rest, "\n") + (strchr(rest, '\n') != NULL);
        scoped_memory char *others = guest_format("%.*s%s", (int)(line - packed), packed, rest);
        done = git_refs_put_file(PACKED, others, strlen(others));
    }
    git_refs_unlock(PACKED);
    return done;
}

static char *log_path(const char *key)
{
    if (git_sync_is_symbolic(key))
        return guest_format("logs/%s", key);
    return guest_format("%.*slogs/HEAD", (int)(strlen(key) - strlen("HEAD")), key);
}

bool git_refs_write(const char *key, const char *value)
{
    if (!value) {
        scoped_memory char *log = log_path(key);
        unlink(log);
        return delete_packed(key) && (unlink(key) == 0 || errno == ENOENT);
    }
    scoped_memory char *line =
        guest_format("%s%s\n", git_sync_is_symbolic(value) ? "ref: " : "", value);
    return git_refs_put_file(key, line, strlen(line));
}

void git_refs_log(const char *key, const char *old_id, const char *new_id)
{
    if (!new_id)
        return;
    scoped_memory char *path = log_path(key);
    scoped_memory char *none = guest_format("%0*d", (int)strlen(new_id), 0);
    make_folders_above(path);
    scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd >= 0)
        dprintf(fd, "%s %s vmctl <vmctl@localhost> %lld +0000\tvmctl: from the host\n",
                old_id ? old_id : none, new_id, (long long)time(NULL));
}

static int report_loose(const char *path, const struct stat *status, int type)
{
    scoped_memory char *value = type == FTW_F ? read_loose(path) : NULL;
    if (value)
        printf("ref %s %s\n", path, value);
    return 0;
}

void git_refs_report(void)
{
    /* Loose refs come first: they outrank packed ones, and git packs a ref before it unlinks it. */
    ftw("refs", report_loose, 16);
    for (const char *line = packed_refs(); *line;) {
        size_t length = strcspn(line, "\n");
        const char *space = memchr(line, ' ', length);
        if (*line != '#' && space)
            printf("ref %.*s %.*s\n", (int)(line + length - space - 1), space + 1,
                   (int)(space - line), line);
        line += length + (line[length] != '\0');
    }
}
