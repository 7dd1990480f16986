/* A verb is a row in its area's table. The tables drive parsing, help, completion and the manual.
 */
#pragma once

#include "core/vm-find.h"

typedef struct Invocation Invocation;

typedef struct {
    const char *name;
    const char *value; /* what its value is called in help; NULL if it takes none */
    const char *summary;
} VerbOption;

typedef enum {
    VERB_JSON = 1 << 0,       /* takes --json */
    VERB_COMMAND = 1 << 1,    /* its options end at the first operand */
    VERB_OWN_STATUS = 1 << 2, /* 1 has a meaning of its own, so vmctl's failures exit with 125 */
    VERB_HIDDEN = 1 << 3,
} VerbFlags;

#define ANY_NUMBER G_MAXINT

typedef struct {
    const char *name; /* one word or two */
    const char *operands;
    const char *summary;
    gboolean (*run)(Invocation *invocation, GError **error);
    int least, most; /* operands */
    VerbFlags flags;
    const VerbOption *options; /* NULL, or ends with a row whose name is NULL */
} Verb;

typedef struct {
    const char *title;
    const Verb *verbs; /* ends with a row whose name is NULL */
} VerbArea;

/* Ends with a row whose title is NULL. */
extern const VerbArea verb_areas[];

struct Invocation {
    const Verb *verb;
    VmTarget target;
    User *user;
    char **operands; /* NULL-terminated */
    gboolean wants_json;
    int status; /* what to exit with if the verb succeeds */
    GHashTable *options;
    GPtrArray *given; /* each option's name, then its value, in the order typed */
};

/* The option's value, "" for one that takes none, or NULL if it was not given. */
const char *invocation_option(const Invocation *invocation, const char *name);
gboolean invocation_has(const Invocation *invocation, const char *name);

/* Every value of an option that may be repeated. The caller owns the list. */
GStrv invocation_values(const Invocation *invocation, const char *name);

/* vm_find() and vm_ensure() of the invocation's target. */
Vm *invocation_vm(const Invocation *invocation, GError **error);
Vm *invocation_ensure_vm(const Invocation *invocation, GError **error);

/* Prints @report, which is stolen, as JSON if that was asked for and otherwise with @print. A NULL
 * @report is a failure whose error is already set. */
gboolean invocation_report(const Invocation *invocation, json_t *report, void (*print)(json_t *));

/* Fills in @invocation from the command line. Its verb stays NULL if there is none. */
gboolean invocation_parse(Invocation *invocation, int argc, char **argv, GError **error);
