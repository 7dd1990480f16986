/* The guest's end of 'vmctl cp'. What it says on standard error, the host shows to the user. */
#include "guest/applets.h"

#include "wire/archive.h"
#include "wire/protocol.h"

#include <stdio.h>
#include <unistd.h>

static void report_left_out(const char *path, const char *reason, void *unused)
{
    fprintf(stderr, "left out '%s': %s\n", path, reason);
}

static int conclude(const ArchiveJob *job, bool copied)
{
    if (!copied && !job->stream_broke)
        fprintf(stderr, "%s\n", job->message);
    return !copied;
}

/* pack SOURCE */
int applet_pack(int argc, char **argv)
{
    ArchiveJob job = {.left_out = report_left_out};
    char source[PATH_MAX];
    if (argc != 2)
        return WIRE_STATUS_FAILED;
    return conclude(&job, archive_resolve(&job, argv[1], source) &&
                              archive_pack(&job, source, STDOUT_FILENO));
}

/* unpack DESTINATION NAME */
int applet_unpack(int argc, char **argv)
{
    ArchiveJob job = {0};
    char destination[PATH_MAX];
    if (argc != 3)
        return WIRE_STATUS_FAILED;
    return conclude(&job, archive_resolve(&job, argv[1], destination) &&
                              archive_unpack(&job, STDIN_FILENO, destination, argv[2]));
}
