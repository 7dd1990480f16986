/* TCP ports that cross between the loopbacks of host and guest. They are kept in two settings,
 * whose entries are "PORT" or "HOST-PORT:GUEST-PORT". */
#pragma once

#include "core/user.h"
#include "core/vm.h"

typedef enum { PORT_PUBLISH, PORT_FROM_HOST, PORT_DIRECTIONS } PortDirection;

typedef struct {
    guint16 host, guest;
} PortPair;

/* "ports.publish" or "ports.from-host". */
const char *ports_setting(PortDirection direction);

gboolean ports_parse(const char *text, PortPair *pair, GError **error);
gboolean ports_check(const char *text, GError **error);

/* A running VM has it in force when this returns. A failure leaves the settings as they were. */
gboolean ports_add(Vm *vm, PortDirection direction, const char *text, User *user, GError **error);

/* A single number names a pair by either of its ports. Open connections are cut. */
gboolean ports_remove(Vm *vm, PortDirection direction, const char *text, User *user,
                      GError **error);

/* An array of {direction, host, guest, state}. The direction is "publish" or "from-host", and the
 * state "open", "stopped" or "failed", with a "reason". A port that the guest listens on and that
 * is not published has the state "offered", and no host. */
json_t *ports_list(const Vm *vm, GError **error);

/* Appends the network rules that "ports.from-host" stands for. */
void ports_add_host_rules(const Settings *settings, json_t *allow);
