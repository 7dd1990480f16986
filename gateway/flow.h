/* A connection or a request that the rules have let through. Flows are judged again whenever the
 * rules change or one expires, and those that no longer pass have their sockets shut down. */
#pragma once

#include "gateway/configuration.h"

typedef struct Flow Flow;

typedef enum {
    FLOW_OPENED,
    FLOW_PASSED_THROUGH, /* ends, too, if its endpoint comes to need opening */
} FlowKind;

/* Applies the rules, their conditions and their limits, and waits for the user if a rule says ask.
 * NULL sets @denial. Borrows @target and @guest_fd for the flow's life. */
Flow *flow_open(const Target *target, FlowKind kind, int guest_fd, Denial **denial);
void flow_free(Flow *flow);

const Target *flow_target(const Flow *flow);
int flow_guest_fd(const Flow *flow);

/* Where a connection leads. A proxy may keep that to itself. */
typedef struct {
    gboolean is_known;
    Address address;
    AddressClass class;
} Peer;

/* Names the socket toward the server, which must stay open until flow_detach(). */
void flow_attach(Flow *flow, int fd, const Peer *peer);
void flow_detach(Flow *flow);

/* Counts bytes that are about to be carried. FALSE if they must not be, and the flow is over. */
gboolean flow_carry(Flow *flow, gsize bytes);

/* For the main thread. */
void flow_review_all(void);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Flow, flow_free)
