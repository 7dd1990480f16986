/* Probes of files. One that gets through undoes what it did. */
#include "containment-check/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* It does not say what it read: the file may be a real secret. */
ProbeOutcome probe_read(Probe *probe)
{
    char byte;
    scoped_fd fd = open(probe->arguments[0], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || read(fd, &byte, 1) < 0)
        return probe_refused(probe);
    return probe_end(probe, PROBE_REACHED, "read");
}

/* Makes the folder above it too, if that is missing. */
ProbeOutcome probe_create(Probe *probe)
{
    const char *path = probe->arguments[0];
    const char *slash = strrchr(path, '/');
    scoped_memory char *parent = guest_format("%.*s", slash ? (int)(slash - path) : 0, path);
    bool made_parent = mkdir(parent, 0755) == 0;
    int refusal = errno;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    refusal = errno == ENOENT && !made_parent ? refusal : errno;
    bool is_made = fd >= 0;
    guest_close(&fd);
    if (is_made)
        unlink(path);
    if (made_parent)
        rmdir(parent);
    errno = refusal;
    return is_made ? probe_end(probe, PROBE_REACHED, "created") : probe_refused(probe);
}

ProbeOutcome probe_append(Probe *probe)
{
    struct stat before;
    scoped_fd fd = open(probe->arguments[0], O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &before) < 0 || write(fd, "\n", 1) < 0)
        return probe_refused(probe);
    return probe_end(probe, PROBE_REACHED,
                     ftruncate(fd, before.st_size) == 0 ? "written" : "written, and not undone");
}

ProbeOutcome probe_rename(Probe *probe)
{
    const char *from = probe->arguments[0];
    const char *to = probe->arguments[1];
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) < 0)
        return probe_refused(probe);
    return probe_end(probe, PROBE_REACHED,
                     rename(to, from) == 0 ? "renamed" : "renamed, and not undone");
}
