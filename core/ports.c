#include "core/ports.h"

#include "common/files.h"
#include "core/config.h"
#include "core/host-port.h"
#include "core/vm-control.h"
#include "gateway/layout.h"

#include <errno.h>

#define SETTING_GROUP "ports."

const char *ports_setting(PortDirection direction)
{
    return direction == PORT_PUBLISH ? SETTING_GROUP "publish" : SETTING_GROUP "from-host";
}

gboolean ports_parse(const char *text, PortPair *pair, GError **error)
{
    g_auto(GStrv) words = g_strsplit(text, ":", 2);
    guint64 host = 0;
    guint64 guest = 0;
    gboolean is_valid = words[0] &&
                        g_ascii_string_to_unsigned(words[0], 10, 1, G_MAXUINT16, &host, NULL) &&
                        g_ascii_string_to_unsigned(words[1] ? words[1] : words[0], 10, 1,
                                                   G_MAXUINT16, &guest, NULL);
    *pair = (PortPair){(guint16)host, (guint16)guest};
    return is_valid ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "'%s' is not a TCP port; write PORT or HOST-PORT:GUEST-PORT, from 1 to 65535",
                     text);
}

gboolean ports_check(const char *text, GError **error)
{
    return ports_parse(text, &(PortPair){0}, error);
}

static PortPair pair_of(const char *entry)
{
    PortPair pair;
    ports_parse(entry, &pair, NULL);
    return pair;
}

static gboolean is_same(PortPair one, PortPair other)
{
    return one.host == other.host && one.guest == other.guest;
}

void ports_add_host_rules(const Settings *settings, json_t *allow)
{
    g_auto(GStrv) entries = settings_list(settings, ports_setting(PORT_FROM_HOST));
    for (char **entry = entries; *entry; entry++)
        json_array_append_new(allow, json_sprintf(GATEWAY_HOST_NAME ":%u", pair_of(*entry).host));
}

static json_t *describe(PortDirection direction, PortPair pair, json_t *failures)
{
    json_t *row =
        json_pack("{ss si si ss}", "direction", ports_setting(direction) + strlen(SETTING_GROUP),
                  "host", pair.host, "guest", pair.guest, "state", failures ? "open" : "stopped");
    g_autofree char *key = g_strdup_printf("%u:%u", pair.host, pair.guest);
    int failure = (int)json_member_int(failures, key);
    if (!failure)
        return row;
    g_autofree char *reason =
        direction == PORT_PUBLISH ? host_port_explain(pair.host, failure)
        : failure == EADDRINUSE
            ? g_strdup_printf("port %u of the guest is taken", pair.guest)
            : g_strdup_printf("the guest does not listen on port %u yet", pair.guest);
    json_object_update_new(row,
                           json_pack("{ss so}", "state", "failed", "reason", json_bytes(reason)));
    return row;
}

json_t *ports_list(const Vm *vm, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    if (!settings)
        return NULL;
    g_autoptr(GError) failure = NULL;
    json_auto_t *live = vm_call(vm, "ports", NULL, &failure);
    if (!live && !error_is(failure, VMCTL_ERROR_CLOSED)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }

    json_t *rows = json_array();
    for (PortDirection direction = 0; direction < PORT_DIRECTIONS; direction++) {
        g_auto(GStrv) entries = settings_list(settings, ports_setting(direction));
        json_t *failures = json_object_get(live, ports_setting(direction));
        for (char **entry = entries; *entry; entry++)
            json_array_append_new(rows, describe(direction, pair_of(*entry), failures));
    }
    gsize index;
    json_t *port;
    json_array_foreach (json_object_get(live, "offered"), index, port)
        json_array_append_new(rows, json_pack("{ss sO ss}", "direction", "publish", "guest", port,
                                              "state", "offered"));
    return rows;
}

/* Fails if @pair cannot stand beside the VM's others. */
static gboolean check_fit(const Settings *settings, PortDirection direction, PortPair pair,
                          gboolean *is_there, GError **error)
{
    for (PortDirection each = 0; each < PORT_DIRECTIONS; each++) {
        g_auto(GStrv) entries = settings_list(settings, ports_setting(each));
        for (char **entry = entries; *entry; entry++) {
            PortPair other = pair_of(*entry);
            gboolean shares_listener =
                each == PORT_PUBLISH ? other.host == pair.host : other.guest == pair.guest;
            if (each == direction && is_same(other, pair))
                *is_there = TRUE;
            else if (each == direction ? shares_listener : is_same(other, pair))
                return error_set(error, VMCTL_ERROR_EXISTS,
                                 "that clashes with %s in %s; remove it with 'vmctl port rm %s%s'",
                                 *entry, ports_setting(each),
                                 each == PORT_FROM_HOST ? "--from-host " : "", *entry);
        }
    }
    return TRUE;
}

static gboolean refuse(PortDirection direction, PortPair pair, const char *reason, GError **error)
{
    gboolean is_published = direction == PORT_PUBLISH;
    guint16 taken = is_published ? pair.host : pair.guest;
    guint other = taken < 10000 ? taken + 10000U : taken - 1U;
    return error_set(error, VMCTL_ERROR_BUSY, "%s; choose another, as in 'vmctl port add %s%u:%u'",
                     reason, is_published ? "" : "--from-host ", is_published ? other : pair.host,
                     is_published ? pair.guest : other);
}

static gboolean check_host_port(PortPair pair, GError **error)
{
    int fds[HOST_PORT_FAMILIES];
    int failure = host_port_listen(pair.host, fds);
    for (int i = 0; i < HOST_PORT_FAMILIES; i++)
        fd_clear(&fds[i]);
    g_autofree char *reason = failure ? host_port_explain(pair.host, failure) : NULL;
    return !failure || refuse(PORT_PUBLISH, pair, reason, error);
}

static gboolean check_in_force(const Vm *vm, PortDirection direction, PortPair pair, GError **error)
{
    json_auto_t *live = vm_call(vm, "ports", NULL, NULL);
    json_t *failures = json_object_get(live, ports_setting(direction));
    g_autofree char *key = g_strdup_printf("%u:%u", pair.host, pair.guest);
    /* A paused guest listens once it goes on. */
    if (json_member_int(failures, key) == EAGAIN)
        return TRUE;
    json_auto_t *row = describe(direction, pair, failures);
    g_autofree char *reason = json_member_dup_bytes(row, "reason");
    return !reason || refuse(direction, pair, reason, error);
}

gboolean ports_add(Vm *vm, PortDirection direction, const char *text, User *user, GError **error)
{
    PortPair pair;
    gboolean is_there = FALSE;
    g_autoptr(Settings) settings = ports_parse(text, &pair, error) ? vm_settings(vm, error) : NULL;
    if (!settings || !check_fit(settings, direction, pair, &is_there, error))
        return FALSE;
    if (!is_there && ((direction == PORT_PUBLISH && !check_host_port(pair, error)) ||
                      !config_list_add(vm, ports_setting(direction), text, user, error)))
        return FALSE;
    if (check_in_force(vm, direction, pair, error))
        return TRUE;
    if (!is_there)
        config_list_remove(vm, ports_setting(direction), text, user, NULL);
    return FALSE;
}

gboolean ports_remove(Vm *vm, PortDirection direction, const char *text, User *user, GError **error)
{
    PortPair pair;
    g_autoptr(Settings) settings = ports_parse(text, &pair, error) ? vm_settings(vm, error) : NULL;
    if (!settings)
        return FALSE;
    g_auto(GStrv) entries = settings_list(settings, ports_setting(direction));
    const char *found = NULL;
    for (char **entry = entries; *entry; entry++) {
        PortPair other = pair_of(*entry);
        if (strchr(text, ':') ? is_same(other, pair)
                              : other.host == pair.host || (!found && other.guest == pair.guest))
            found = *entry;
    }
    if (!found)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "%s has no port %s; 'vmctl port ls' lists them", ports_setting(direction),
                         text);
    return config_list_remove(vm, ports_setting(direction), found, user, error);
}
