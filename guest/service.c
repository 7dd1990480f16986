#include "guest/service.h"

#include "guest/support.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define BIND_ATTEMPTS 10
#define RETRY_PAUSE_US 50000

int service_listen(const void *address, socklen_t length)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family,
                    SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    for (int attempt = 0; attempt < BIND_ATTEMPTS; attempt++) {
        if (bind(fd, address, length) == 0 && listen(fd, SOMAXCONN) == 0)
            return fd;
        if (errno != EADDRINUSE)
            break;
        usleep(RETRY_PAUSE_US);
    }
    guest_close(&fd);
    return -1;
}

void service_announce(int failure)
{
    wire_write_all(STDOUT_FILENO, &(unsigned char){failure}, 1);
}

int service_accept(int listener, int other_listener)
{
    for (;;) {
        struct pollfd fds[] = {
            {listener, POLLIN, 0}, {other_listener, POLLIN, 0}, {STDIN_FILENO, 0, 0}};
        poll(fds, COUNT_OF(fds), -1);
        if (fds[2].revents)
            _exit(0);
        int client = accept4(fds[0].revents ? listener : other_listener, NULL, NULL, SOCK_CLOEXEC);
        if (client >= 0)
            return client;
        usleep(RETRY_PAUSE_US);
    }
}
