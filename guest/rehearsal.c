#include "guest/rehearsal.h"

#include "guest/spawn.h"
#include "guest/support.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

void rehearse_command(void)
{
    static const char fields[] = "arg=" WIRE_GUEST_PROGRAM "\0arg=nothing\0root=1\0cwd=/";
    Spawned spawned;
    if (spawn_command((WireFields){fields, sizeof fields}, &spawned))
        waitpid(spawned.pid, NULL, 0);
    for (int i = 0; i < WIRE_STREAMS; i++)
        guest_close(&spawned.streams[i]);
}

void rehearse_image_program(void)
{
    posix_spawn(NULL, "/bin/true", NULL, NULL, (char *[]){"true", NULL},
                (char *[]){"LANG=C.UTF-8", NULL});
}
