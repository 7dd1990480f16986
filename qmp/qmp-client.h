/* A client of the QEMU Machine Protocol. Calls block; events are queued or delivered. */
#pragma once

#include "common/json.h"

typedef struct QmpClient QmpClient;

/* @event is the whole message, borrowed. It is NULL, once, when QEMU has gone. */
typedef void (*QmpEventFunc)(json_t *event, void *data);

/* Takes ownership of @fd, a socket to QEMU's monitor, and negotiates. Every wait for QEMU ends
 * after @timeout_ms with VMCTL_ERROR_TIMEOUT; one for a QEMU that is gone with _CLOSED. */
QmpClient *qmp_client_new(int fd, int timeout_ms, GError **error);

/* Closes the socket; the VM keeps running. */
void qmp_client_free(QmpClient *client);

/* Steals @arguments, which may be NULL. The caller owns the result. */
json_t *qmp_client_call(QmpClient *client, const char *command, json_t *arguments, GError **error);

/* The same, for a command whose result is of no use. */
gboolean qmp_client_do(QmpClient *client, const char *command, json_t *arguments, GError **error);

/* The same as qmp_client_call(), passing a copy of @fd along, as "getfd" and "add-fd" need. */
json_t *qmp_client_call_with_fd(QmpClient *client, const char *command, json_t *arguments, int fd,
                                GError **error);

/* The oldest event called @name that has not been delivered, waiting for one if need be. */
json_t *qmp_client_wait_event(QmpClient *client, const char *name, GError **error);

/* From now on, delivers events from the main loop, never from within a call. */
void qmp_client_watch(QmpClient *client, QmpEventFunc on_event, void *data);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(QmpClient, qmp_client_free)
