/* While a key is lent, keeps an agent's socket in the guest and a thread that answers it. */
#include "core/parts.h"

#include "common/files.h"
#include "core/guest-service.h"
#include "core/key-filter.h"
#include "core/keys.h"
#include "core/ssh-agent.h"
#include "wire/key-agent.h"

#include <fcntl.h>
#include <sys/socket.h>

/* After each answer. It bounds the work that a guest can cause, and the events. */
#define PAUSE_US 20000

static Supervisor *owner;
static GuestService *service;

/* Replaced, never changed, so that the thread may read the one that it has taken. */
static json_t *grant;
static GMutex grant_lock;

static gboolean record_event(gpointer event)
{
    supervisor_audit(owner, "signature", event);
    return G_SOURCE_REMOVE;
}

static gboolean answer_one(int stream)
{
    g_autoptr(GByteArray) request = ssh_agent_read(stream, -1);
    if (!request)
        return FALSE;
    g_mutex_lock(&grant_lock);
    json_auto_t *current = json_incref(grant);
    g_mutex_unlock(&grant_lock);
    json_t *event = NULL;
    g_autoptr(GByteArray) answer = key_filter_answer(current, request, &event);
    if (event)
        g_idle_add_full(G_PRIORITY_HIGH, record_event, event, NULL);
    return ssh_agent_write(stream, answer);
}

static gpointer answer_all(gpointer data)
{
    auto_fd stream = GPOINTER_TO_INT(data);
    while (answer_one(stream))
        g_usleep(PAUSE_US);
    shutdown(stream, SHUT_RDWR);
    return NULL;
}

static void on_ready(Supervisor *supervisor, int stream)
{
    int own = fcntl(stream, F_DUPFD_CLOEXEC, 0);
    GThread *thread = g_thread_try_new("keys", answer_all, GINT_TO_POINTER(own), NULL);
    if (thread) {
        g_thread_unref(thread);
        return;
    }
    shutdown(stream, SHUT_RDWR);
    fd_clear(&own);
}

static const char *key_for(Supervisor *supervisor, KeyUse use)
{
    return settings_text(supervisor_settings(supervisor), keys_setting(use));
}

static gboolean reload(Supervisor *supervisor, GError **error)
{
    const Vm *vm = supervisor_vm(supervisor);
    const char *sign = key_for(supervisor, KEY_SIGN);
    const char *forward = key_for(supervisor, KEY_FORWARD);
    g_mutex_lock(&grant_lock);
    json_decref(grant);
    grant = json_pack("{ss ss so s[O* o]}", "sign", sign, "forward", forward, "folder",
                      json_bytes(vm->state_dir), "agents", json_object_get(vm->record, "ssh_agent"),
                      json_bytes(g_getenv("SSH_AUTH_SOCK")));
    g_mutex_unlock(&grant_lock);

    if (!*sign && !*forward)
        g_clear_pointer(&service, guest_service_free);
    else if (!service)
        service = guest_service_start(
            supervisor, (const char *[]){WIRE_GUEST_PROGRAM, "key-agent", NULL}, on_ready);
    return TRUE;
}

static void guest_ready(Supervisor *supervisor)
{
    owner = supervisor;
    reload(supervisor, NULL);
}

static void environment(Supervisor *supervisor, WireBuffer *fields)
{
    if (*key_for(supervisor, KEY_FORWARD))
        wire_fields_add(fields, "env", "SSH_AUTH_SOCK=" KEY_AGENT_SOCKET);
}

static void describe(Supervisor *supervisor, json_t *status)
{
    for (KeyUse use = 0; use < KEY_USES; use++) {
        g_autofree char *fingerprint = ssh_key_fingerprint(key_for(supervisor, use));
        if (fingerprint)
            json_object_set_new(json_object_get(status, "summaries"),
                                use == KEY_SIGN ? "signing key" : "forwarded key",
                                json_string(fingerprint));
    }
}

const SupervisorPart part_keys = {
    .guest_ready = guest_ready, .environment = environment, .reload = reload, .describe = describe};
