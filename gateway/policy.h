/* A VM's rules, and what they decide.  Pure: the gateway enforces these decisions, and
 * `vmctl net test` explains the same ones. */
#pragma once

#include "gateway/rule.h"

#include <jansson.h>

/* Never changes once made, so threads may share it. */
typedef struct Policy Policy;

/* Why something is refused.  Free it with denial_free(). */
typedef struct {
    char *reason;
    char *remedy; /* a command for the host, or NULL if no rule would help */
} Denial;

/* Takes @remedy, which may be NULL. */
Denial *denial_new(char *remedy, const char *format, ...) G_GNUC_PRINTF(2, 3);
void denial_free(Denial *denial);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Denial, denial_free)

/* Reads "profile", "allow", "ask", "deny" and "registries" of a gateway's configuration. */
Policy *policy_new(const json_t *config, GError **error);
void policy_free(Policy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Policy, policy_free)

/* Every Rule, the profile's included.  Borrowed. */
const GPtrArray *policy_rules(const Policy *policy);

/* The rule that decides on @target, borrowed: any deny rule that matches, else the narrowest that
 * does.  NULL means that none matches, which denies. */
const Rule *policy_decide(const Policy *policy, const Target *target);

/* NULL unless the rules deny @target. */
Denial *policy_denial(const Policy *policy, const Target *target);

/* Whether connections to this endpoint must be opened so that each request can be judged. */
gboolean policy_judges_requests(const Policy *policy, const char *host, guint16 port);

/* Whether the endpoint is one of the host's registries, allowed or not. */
gboolean policy_is_registry(const Policy *policy, const char *host, guint16 port);

/* Whether it is opened for either of these reasons, or because it is plain HTTP. */
gboolean policy_opens(const Policy *policy, const char *host, guint16 port);

/* The allow rules that match @target and carry a limit or a condition.  All of them apply.  The
 * caller frees the array, and the rules are borrowed. */
GPtrArray *policy_conditions(const Policy *policy, const Target *target);

/* NULL if @target, which the rules permit by name, may be reached at @address. */
Denial *policy_address_denial(const Policy *policy, const Target *target, const Address *address,
                              AddressClass class);

/* The rule that would allow @target and little else.  The caller frees it. */
char *policy_suggest_rule(const Target *target);

/* "vmctl net VERB RULE", quoted for a shell.  The caller frees it. */
char *policy_command(const char *verb, const char *rule);
