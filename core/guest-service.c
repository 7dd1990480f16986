#include "core/guest-service.h"

#include "common/files.h"

#include <errno.h>
#include <glib-unix.h>
#include <sys/socket.h>

#define RESTART_SECONDS 3

struct GuestService {
    Supervisor *supervisor;
    GStrv argv;
    GuestServiceFunc on_ready;
    int stream;
    guint source;
    int failure;
    gboolean is_holding;
};

static gboolean launch(gpointer data);

static void stop_holding(GuestService *service)
{
    if (!service->is_holding)
        return;
    service->is_holding = FALSE;
    supervisor_release(service->supervisor);
}

static gboolean on_ended(int fd, GIOCondition condition, gpointer data)
{
    GuestService *service = data;
    fd_clear(&service->stream);
    service->failure = service->failure ? service->failure : ESRCH;
    service->source = g_timeout_add_seconds(RESTART_SECONDS, launch, service);
    stop_holding(service);
    return G_SOURCE_REMOVE;
}

static gboolean on_announcement(int fd, GIOCondition condition, gpointer data)
{
    GuestService *service = data;
    guint8 failure = ESRCH;
    recv(fd, &failure, 1, MSG_DONTWAIT);
    service->failure = failure;
    service->source = g_unix_fd_add(fd, G_IO_HUP | G_IO_ERR, on_ended, service);
    if (!failure && service->on_ready)
        service->on_ready(service->supervisor, fd);
    stop_holding(service);
    return G_SOURCE_REMOVE;
}

static gboolean launch(gpointer data)
{
    GuestService *service = data;
    service->stream = supervisor_guest_stream(service->supervisor,
                                              (const char *const *)service->argv, TRUE, NULL);
    if (service->stream < 0)
        return on_ended(-1, G_IO_HUP, service);
    service->source =
        g_unix_fd_add(service->stream, G_IO_IN | G_IO_HUP | G_IO_ERR, on_announcement, service);
    return G_SOURCE_REMOVE;
}

GuestService *guest_service_start(Supervisor *supervisor, const char *const *argv,
                                  GuestServiceFunc on_ready)
{
    GuestService *service = g_new(GuestService, 1);
    *service = (GuestService){supervisor, g_strdupv((char **)argv), on_ready, -1, 0, EAGAIN, TRUE};
    supervisor_hold(supervisor);
    launch(service);
    return service;
}

void guest_service_free(GuestService *service)
{
    g_source_remove(service->source);
    shutdown(service->stream, SHUT_RDWR);
    fd_clear(&service->stream);
    stop_holding(service);
    g_strfreev(service->argv);
    g_free(service);
}

int guest_service_failure(const GuestService *service)
{
    return service->failure;
}
