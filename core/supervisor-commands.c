/* Routes each client's session to the guest and back. The client checks what the frames mean; here
 * they are only kept from piling up, and from posing as the supervisor's own. */
#include "core/supervisor-private.h"

#include "common/files.h"

#include <glib-unix.h>
#include <sys/socket.h>

/* A guest that keeps to its windows cannot reach this even with frames of one byte. */
#define CLIENT_BACKLOG_LIMIT ((gsize)16 << 20)
#define GUEST_BACKLOG_LIMIT ((gsize)64 << 20)
#define KEPT_COMMAND_LOGS 100

typedef enum { SESSION_NEW, SESSION_HELD, SESSION_RUNNING, SESSION_ENDED } SessionPhase;

typedef struct {
    Command command; /* first, so that a Command is its Session */
    Supervisor *supervisor;
    SessionPhase phase;
    gboolean is_internal;
    gboolean was_announced; /* to the parts */
    guint holds;
    WireChannel *client; /* NULL once it has gone */
    BoundedLog *output;  /* of a detached command */
    WireBuffer held;     /* frames for the guest, until the holds are released */
} Session;

static GHashTable *sessions; /* by ID */
static guint32 last_id;
static WireBuffer environment;
static GQueue command_logs; /* paths, oldest first */

static WireChannel *guest_of(const Session *session)
{
    return guest_port_channel(session->supervisor->machine->port);
}

static void tell_guest(Session *session, WireHeader header, const void *payload)
{
    header.session = session->command.id;
    if (session->phase == SESSION_HELD)
        wire_put(&session->held, header, payload);
    else if (session->phase == SESSION_RUNNING)
        wire_channel_send(guest_of(session), header, payload);
}

static void tell_client(Session *session, WireType type, guint32 value, const char *text)
{
    guint32 length = text ? MIN(strlen(text), WIRE_DATA_LIMIT) : 0;
    if (session->client)
        wire_channel_send(session->client, (WireHeader){0, type, WIRE_OUTPUT, value, length}, text);
}

static void session_free(Session *session)
{
    g_hash_table_remove(sessions, GUINT_TO_POINTER(session->command.id));
    g_clear_pointer(&session->client, wire_channel_close);
    g_clear_pointer(&session->output, bounded_log_free);
    wire_buffer_clear(&session->held);
    g_strfreev(session->command.argv);
    g_free(session->command.cwd);
    g_free(session);
}

void command_notice(Command *command, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    tell_client((Session *)command, WIRE_NOTICE, 0, text);
}

void command_hold(Command *command)
{
    ((Session *)command)->holds++;
}

static void keep_output(Session *session)
{
    g_autofree char *folder = vm_path(session->supervisor->vm, VM_COMMAND_LOGS);
    char *path = g_strdup_printf("%s/%u", folder, session->command.id);
    folder_make(folder, NULL);
    session->output = bounded_log_open(path);
    g_queue_push_tail(&command_logs, path);
    if (command_logs.length > KEPT_COMMAND_LOGS) {
        g_autofree char *oldest = g_queue_pop_head(&command_logs);
        bounded_log_remove(oldest);
    }
}

static void detach(Session *session)
{
    keep_output(session);
    g_autofree char *line = g_strdup_printf("%u\n", session->command.id);
    tell_client(session, WIRE_DATA, 0, line);
    tell_client(session, WIRE_EXIT, 0, NULL);
    tell_guest(session, (WireHeader){.type = WIRE_END}, NULL);
    g_clear_pointer(&session->client, wire_channel_close);
}

static void send_held_frames(Session *session)
{
    if (session->command.is_detached)
        detach(session);
    session->phase = SESSION_RUNNING;
    WireHeader header;
    const char *payload;
    while (wire_take(&session->held, WIRE_FIELDS_LIMIT, &header, &payload) == WIRE_TAKEN)
        wire_channel_send(guest_of(session), header, payload);
    wire_buffer_clear(&session->held);
}

void command_release(Command *command)
{
    Session *session = (Session *)command;
    if (--session->holds > 0)
        return;
    if (session->phase == SESSION_HELD) {
        send_held_frames(session);
    } else if (session->phase == SESSION_ENDED) {
        if (command->status >= 0)
            tell_client(session, WIRE_EXIT, (guint32)command->status, NULL);
        session_free(session);
    }
}

static void end_session(Session *session, int status)
{
    session->phase = SESSION_ENDED;
    session->command.status = status;
    command_hold(&session->command);
    FOR_EACH_PART (part, command_ended) {
        if (session->was_announced)
            part->command_ended(session->supervisor, &session->command);
    }
    command_release(&session->command);
}

static void announce(Supervisor *supervisor, void *data)
{
    Session *session = data;
    session->was_announced = session->phase == SESSION_HELD;
    FOR_EACH_PART (part, command_started) {
        if (session->was_announced)
            part->command_started(supervisor, &session->command);
    }
    command_release(&session->command);
}

void supervisor_refresh_environment(Supervisor *supervisor)
{
    wire_buffer_clear(&environment);
    FOR_EACH_PART (part, environment)
        part->environment(supervisor, &environment);
    json_auto_t *configured = settings_group(supervisor->settings, "env");
    const char *name;
    json_t *value;
    json_object_foreach (configured, name, value)
        wire_fields_add(&environment, "env", "%s=%s", name, json_string_value(value));
}

static void queue_open(Session *session, WireFields asked)
{
    WireBuffer fields = {0};
    wire_fields_add(&fields, "time", "%" G_GINT64_FORMAT, g_get_real_time());
    wire_buffer_append(&fields, wire_buffer_front(&environment), wire_buffer_length(&environment));
    for (const char **variable = (const char *[]){"HOME=/root", "USER=root", "LOGNAME=root", NULL};
         session->command.as_root && *variable; variable++)
        wire_fields_add(&fields, "env", "%s", *variable);
    wire_buffer_append(&fields, asked.bytes, asked.length);
    tell_guest(session, (WireHeader){.type = WIRE_OPEN, .length = wire_buffer_length(&fields)},
               wire_buffer_front(&fields));
    wire_buffer_clear(&fields);
}

static gboolean may_open(Session *session, GError **error)
{
    Supervisor *supervisor = session->supervisor;
    if (!session->is_internal)
        return supervisor_resume(supervisor, error);
    return supervisor->state <= SUPERVISOR_DRAINING ||
           error_set(error, VMCTL_ERROR_BUSY, "the VM is stopping");
}

static void open_session(Session *session, WireFields fields)
{
    g_autofree const char **argv = wire_fields_list(fields, "arg");
    session->is_internal = wire_fields_number(fields, "internal") != 0;
    session->command =
        (Command){.id = ++last_id,
                  .argv = g_strdupv((char **)argv),
                  .cwd = g_strdup(wire_fields_get(fields, "cwd")),
                  .as_root = wire_fields_number(fields, "root") != 0,
                  .is_detached = !session->is_internal && wire_fields_number(fields, "detach"),
                  .started = g_get_real_time()};
    g_autoptr(GError) error = NULL;
    if (!may_open(session, &error)) {
        tell_client(session, WIRE_FAILED,
                    error_is(error, VMCTL_ERROR_BUSY) ? VMCTL_ERROR_BUSY : VMCTL_ERROR_FAILED,
                    error->message);
        session_free(session);
        return;
    }

    g_hash_table_insert(sessions, GUINT_TO_POINTER(session->command.id), session);
    tell_client(session, WIRE_HELLO, WIRE_VERSION, NULL);
    wire_channel_flush(session->client);
    session->phase = session->is_internal ? SESSION_RUNNING : SESSION_HELD;
    queue_open(session, fields);
    if (!session->is_internal) {
        command_hold(&session->command);
        supervisor_after_holds(session->supervisor, announce, session);
    }
}

static void on_client_frame(const WireHeader *header, const char *payload, void *data)
{
    Session *session = data;
    if (session->phase == SESSION_NEW) {
        if (header && header->type == WIRE_OPEN && session->supervisor->state != SUPERVISOR_ENDED)
            open_session(session, (WireFields){payload, header->length});
        else
            session_free(session);
    } else if (header) {
        tell_guest(session, *header, payload);
        if (wire_channel_backlog(guest_of(session)) >
            GUEST_BACKLOG_LIMIT + (gsize)WIRE_WINDOW * g_hash_table_size(sessions))
            supervisor_end(session->supervisor, "the guest asked for input that it did not read");
    } else {
        g_clear_pointer(&session->client, wire_channel_free);
        tell_guest(session, (WireHeader){.type = WIRE_HANGUP}, NULL);
        if (session->phase != SESSION_ENDED)
            end_session(session, -1);
    }
}

void supervisor_route_frame(Supervisor *supervisor, const WireHeader *header, const char *payload)
{
    Session *session = g_hash_table_lookup(sessions, GUINT_TO_POINTER(header->session));
    if (!session || session->phase != SESSION_RUNNING)
        return;
    gboolean is_guests = header->type >= WIRE_DATA && header->type < WIRE_EXIT;
    if (header->type == WIRE_EXIT) {
        end_session(session, (int)(header->value & 0xff));
    } else if (!is_guests ||
               wire_channel_backlog(session->client ? session->client : guest_of(session)) >
                   CLIENT_BACKLOG_LIMIT) {
        supervisor_end(supervisor, "the guest broke the protocol");
    } else if (session->client) {
        wire_channel_send(session->client, *header, payload);
    } else if (header->type == WIRE_DATA) {
        bounded_log_write(session->output, payload, header->length);
        tell_guest(session, (WireHeader){0, WIRE_CREDIT, header->stream, header->length, 0}, NULL);
    }
}

static int compare_ids(gconstpointer one, gconstpointer other)
{
    return (*(Command *const *)one)->id < (*(Command *const *)other)->id ? -1 : 1;
}

static GPtrArray *unended_sessions(gboolean with_internal)
{
    GPtrArray *found = g_ptr_array_new();
    GHashTableIter each;
    Session *session;
    if (!sessions)
        return found;
    for (g_hash_table_iter_init(&each, sessions);
         g_hash_table_iter_next(&each, NULL, (gpointer *)&session);) {
        if (session->phase != SESSION_ENDED && (with_internal || !session->is_internal))
            g_ptr_array_add(found, session);
    }
    g_ptr_array_sort(found, compare_ids);
    return found;
}

GPtrArray *supervisor_commands(Supervisor *supervisor)
{
    return unended_sessions(FALSE);
}

gboolean supervisor_has_attached_commands(Supervisor *supervisor)
{
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = 0; i < commands->len; i++) {
        if (!((Command *)commands->pdata[i])->is_detached)
            return TRUE;
    }
    return FALSE;
}

json_t *supervisor_describe_commands(Supervisor *supervisor)
{
    json_t *list = json_array();
    g_autoptr(GPtrArray) found = unended_sessions(FALSE);
    for (guint i = 0; i < found->len; i++) {
        const Session *session = found->pdata[i];
        const Command *command = &session->command;
        if (session->phase == SESSION_RUNNING)
            json_array_append_new(
                list, json_pack("{sI so so sb sb sI}", "id", (json_int_t)command->id, "command",
                                json_bytes_array((const char *const *)command->argv), "cwd",
                                json_bytes(command->cwd), "root", command->as_root, "detached",
                                command->is_detached, "started",
                                (json_int_t)(command->started / G_USEC_PER_SEC)));
    }
    return list;
}

guint32 supervisor_last_command_id(void)
{
    return last_id;
}

void supervisor_inherit_commands(Supervisor *supervisor, json_t *commands, guint32 last,
                                 WireBuffer *fields)
{
    sessions = g_hash_table_new(NULL, NULL);
    last_id = last;
    gsize index;
    json_t *saved;
    json_array_foreach (commands, index, saved) {
        Session *session = g_new0(Session, 1);
        *session = (Session){.supervisor = supervisor, .phase = SESSION_RUNNING};
        session->command =
            (Command){.id = (guint32)json_member_int(saved, "id"),
                      .argv = json_dup_bytes_array(json_object_get(saved, "command")),
                      .cwd = json_member_dup_bytes(saved, "cwd"),
                      .as_root = json_member_bool(saved, "root"),
                      .is_detached = TRUE,
                      .started = json_member_int(saved, "started") * G_USEC_PER_SEC};
        keep_output(session);
        g_hash_table_insert(sessions, GUINT_TO_POINTER(session->command.id), session);
        wire_fields_add(fields, "keep", "%u", session->command.id);
    }
}

gboolean supervisor_signal_command(Supervisor *supervisor, guint32 id, int signal_number)
{
    Session *session = g_hash_table_lookup(sessions, GUINT_TO_POINTER(id));
    if (!session || session->is_internal || session->phase == SESSION_ENDED)
        return FALSE;
    tell_guest(session, (WireHeader){.type = WIRE_SIGNAL, .value = (guint32)signal_number}, NULL);
    return TRUE;
}

void supervisor_abandon_commands(Supervisor *supervisor, const char *message)
{
    g_autoptr(GPtrArray) unended = unended_sessions(TRUE);
    for (guint i = 0; i < unended->len; i++) {
        Session *session = unended->pdata[i];
        tell_client(session, WIRE_FAILED,
                    session->phase == SESSION_HELD ? VMCTL_ERROR_BUSY : VMCTL_ERROR_FAILED,
                    message);
        g_clear_pointer(&session->client, wire_channel_close);
        session->phase = SESSION_ENDED;
        session->command.status = -1;
    }
}

void supervisor_adopt_session(Supervisor *supervisor, int fd)
{
    Session *session = g_new0(Session, 1);
    session->supervisor = supervisor;
    session->client = wire_channel_new(fd, WIRE_FIELDS_LIMIT);
    wire_channel_watch(session->client, on_client_frame, session);
}

static gboolean on_connection(int listener, GIOCondition condition, gpointer supervisor)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        supervisor_adopt_session(supervisor, fd);
    return G_SOURCE_CONTINUE;
}

void supervisor_serve_sessions(Supervisor *supervisor)
{
    g_unix_fd_add(supervisor->session_listener, G_IO_IN, on_connection, supervisor);
}
