#include "guest/key-agent.h"

#include "guest/service.h"
#include "guest/support.h"
#include "wire/key-agent.h"
#include "wire/protocol.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LENGTH_BYTES sizeof(uint32_t)

static const struct sockaddr_un agent_address = {AF_UNIX, KEY_AGENT_SOCKET};

static bool read_up_to(int fd, WireBuffer *buffer, size_t length)
{
    while (wire_buffer_length(buffer) < length) {
        if (wire_buffer_read(buffer, fd, length - wire_buffer_length(buffer)) <= 0)
            return false;
    }
    return true;
}

/* Replaces @message with the next one, its length included. */
static bool read_message(int fd, WireBuffer *message)
{
    uint32_t length;
    wire_buffer_clear(message);
    if (!read_up_to(fd, message, LENGTH_BYTES))
        return false;
    memcpy(&length, wire_buffer_front(message), LENGTH_BYTES);
    return length && ntohl(length) <= KEY_AGENT_MESSAGE_LIMIT &&
           read_up_to(fd, message, LENGTH_BYTES + ntohl(length));
}

static bool write_message(int fd, const WireBuffer *message)
{
    return wire_write_all(fd, wire_buffer_front(message), wire_buffer_length(message));
}

static _Noreturn void serve_client(int client, int turn)
{
    WireBuffer message = {0};
    while (read_message(client, &message) && lockf(turn, F_LOCK, 0) == 0 &&
           write_message(STDOUT_FILENO, &message) && read_message(STDIN_FILENO, &message) &&
           lockf(turn, F_ULOCK, 0) == 0 && write_message(client, &message))
        continue;
    _exit(0);
}

int applet_key_agent(int argc, char **argv)
{
    umask(0);
    unlink(KEY_AGENT_SOCKET);
    int turn = memfd_create("turn", 0);
    int listener = service_listen(&agent_address, sizeof agent_address);
    service_announce(listener < 0 ? errno : 0);
    signal(SIGCHLD, SIG_IGN);
    while (listener >= 0) {
        scoped_fd client = service_accept(listener, -1);
        if (fork() == 0) {
            close(listener);
            serve_client(client, turn);
        }
    }
    return 1;
}

static int refuse_to_sign(const char *reason)
{
    fprintf(stderr, "vmctl: cannot sign: %s\n", reason);
    return 1;
}

static int sign(const char *path, WireBuffer *message)
{
    scoped_memory char *commit = guest_read_file(path);
    if (!commit)
        return refuse_to_sign(guest_failure());
    if (strlen(commit) >= KEY_AGENT_MESSAGE_LIMIT)
        return refuse_to_sign("the commit's message is over 1 MiB; shorten it");
    wire_buffer_append(message, &(uint32_t){htonl(1 + strlen(commit))}, LENGTH_BYTES);
    wire_buffer_append(message, &(unsigned char){KEY_AGENT_SIGN_COMMIT}, 1);
    wire_buffer_append(message, commit, strlen(commit));

    scoped_fd agent = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(agent, (const struct sockaddr *)&agent_address, sizeof agent_address) < 0 ||
        !write_message(agent, message) || !read_message(agent, message))
        return refuse_to_sign("the host lends no key; run 'vmctl key sign' there");
    wire_buffer_append(message, "", 1);
    const char *answer = wire_buffer_front(message) + LENGTH_BYTES;
    if ((unsigned char)*answer != KEY_AGENT_SIGNATURE)
        return refuse_to_sign(answer + 1);
    scoped_memory char *signature_path = guest_format("%s.sig", path);
    return guest_update_file(signature_path, answer + 1, 0600) ? 0
                                                               : refuse_to_sign(guest_failure());
}

int applet_git_signer(int argc, char **argv)
{
    if (argc < 3 || strcmp(argv[1], "sign") != 0) {
        argv[-1] = "ssh-keygen";
        execvp(argv[-1], argv - 1);
        perror("vmctl: cannot run ssh-keygen");
        return WIRE_STATUS_NOT_FOUND;
    }
    WireBuffer message = {0};
    int status = sign(argv[argc - 1], &message);
    wire_buffer_clear(&message);
    return status;
}
