/* One network rule: [METHOD[|METHOD...] ]HOST[:PORTS][/PATH][ OPTION=VALUE...]
 * docs/network.md describes the syntax. */
#pragma once

#include "gateway/address.h"

#define TARGET_MAX_METHOD 32

/* What a guest is trying to reach.  All strings are borrowed. */
typedef struct {
    const char *host; /* from host_canonical() */
    guint16 port;
    const char *method; /* NULL for a connection as a whole */
    const char *path;   /* as sent, perhaps with a query; NULL if @method is */
    gboolean uploads;   /* has a body, or asks for a WebSocket */
} Target;

typedef enum {
    RULE_ALLOW,
    RULE_ASK,
    RULE_DENY,
} RuleAction;

#define RULE_ACTION_COUNT 3

/* Ordered by how narrowly each names a host. */
typedef enum {
    RULE_HOST_ANY,
    RULE_HOST_SUFFIX,
    RULE_HOST_RANGE,
    RULE_HOST_NAME,
} RuleHostKind;

typedef struct {
    guint64 amount; /* 0: no limit */
    gint64 seconds;
} RuleLimit;

typedef struct {
    RuleAction action;
    char *text;    /* as written; the members of a set share it */
    char *subject; /* the text without its options, in lower case but for methods and path */
    char *origin;  /* the profile that brought the rule; NULL for a user's */

    RuleHostKind host_kind;
    char *name; /* for a suffix, with its leading dot */
    AddressRange range;
    guint16 first_port, last_port; /* 0 if the rule names none */
    char **methods;                /* NULL: any */
    char *path;                    /* NULL: any */

    RuleLimit requests, bytes;
    gint64 until;  /* seconds since 1970; 0: for ever */
    char *after;   /* the command that must have passed, or NULL */
    char *ca_file; /* the authority that this host must be signed by, or NULL */
} Rule;

const char *rule_action_name(RuleAction action);

/* For who gets a rule as separate words: what may stand before its host, and after it. */
gboolean rule_word_is_methods(const char *word);
gboolean rule_word_is_option(const char *word);

/* An array of Rule, owned by the caller: one, or the members of a @set. */
GPtrArray *rule_parse(RuleAction action, const char *text, GError **error);
void rule_free(Rule *rule);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rule, rule_free)

gboolean rule_has_expired(const Rule *rule);
/* Whether the rule gives ports other than "*". */
gboolean rule_names_port(const Rule *rule);
gboolean rule_covers_port(const Rule *rule, guint16 port);

/* Compares the host and the port, and nothing else. */
gboolean rule_covers_endpoint(const Rule *rule, const char *host, guint16 port);

/* Whether the rule names methods or a path, so that it says nothing about a whole connection. */
gboolean rule_selects_requests(const Rule *rule);
gboolean rule_matches(const Rule *rule, const Target *target);

/* Whether the rule has a limit or a condition that applies to @target. */
gboolean rule_restricts(const Rule *rule, const Target *target);

/* Positive if @a is the narrower of two rules that match one target, 0 if neither is. */
int rule_compare_narrowness(const Rule *a, const Rule *b);

/* Whether servers disagree on what @path names, as with "..", so that no rule can judge it. */
gboolean rule_path_is_ambiguous(const char *path);
