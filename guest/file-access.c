#include "guest/file-access.h"

#include "guest/support.h"
#include "wire/protocol.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

static int conclude(bool has_succeeded)
{
    int number = has_succeeded ? 0 : errno;
    if (number)
        fputs(strerror(number), stderr);
    return number;
}

static bool copy(int from, int to, size_t limit)
{
    static char block[WIRE_DATA_LIMIT];
    while (limit > 0) {
        ssize_t count = read(from, block, MIN(limit, sizeof block));
        if (count <= 0)
            return count == 0;
        if (!wire_write_all(to, block, (size_t)count))
            return false;
        limit -= (size_t)count;
    }
    return true;
}

int applet_read_file(int argc, char **argv)
{
    errno = EINVAL;
    /* Without O_NONBLOCK, a FIFO would keep the caller waiting. */
    scoped_fd fd = argc == 4 ? open(argv[1], O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    off_t offset = fd >= 0 ? strtoll(argv[2], NULL, 10) : 0;
    return conclude(fd >= 0 && (offset == 0 || lseek(fd, offset, SEEK_SET) >= 0) &&
                    copy(fd, STDOUT_FILENO, strtoull(argv[3], NULL, 10)));
}

int applet_write_file(int argc, char **argv)
{
    if (argc != 4)
        return EINVAL;
    long mode = strtol(argv[3], NULL, 10);
    int flags = O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC |
                (strcmp(argv[2], "append") == 0 ? O_APPEND : O_TRUNC);
    int fd = open(argv[1], flags, mode < 0 ? 0666 : 0600);
    if (fd < 0 && errno == ENOENT) {
        scoped_memory char *copied = guest_format("%s", argv[1]);
        if (guest_make_folders(dirname(copied), getuid(), getgid()))
            fd = open(argv[1], flags, mode < 0 ? 0666 : 0600);
    }
    /* A shared folder may refuse a file only when it is closed. */
    return conclude(fd >= 0 && copy(STDIN_FILENO, fd, SIZE_MAX) &&
                    (mode < 0 || fchmod(fd, (mode_t)mode) == 0) && close(fd) == 0);
}

static int is_real_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int type_letter(mode_t mode)
{
    return S_ISREG(mode) ? 'f' : S_ISDIR(mode) ? 'd' : S_ISLNK(mode) ? 'l' : '?';
}

int applet_list_files(int argc, char **argv)
{
    errno = EINVAL;
    scoped_memory struct dirent **entries = NULL;
    int count =
        argc == 2 && chdir(argv[1]) == 0 ? scandir(".", &entries, is_real_entry, alphasort) : -1;
    for (int i = 0; i < count; i++) {
        scoped_memory struct dirent *entry = entries[i];
        struct stat status;
        if (lstat(entry->d_name, &status) == 0)
            printf("%c%lld %s%c", type_letter(status.st_mode), (long long)status.st_size,
                   entry->d_name, '\0');
    }
    return conclude(count >= 0 && fflush(stdout) == 0);
}
