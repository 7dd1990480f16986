/* What check.c shares with the files that plan each group of probes.
 *
 * A guest may lie, so it can fail a probe but cannot by itself pass one that the host can witness:
 * the host must have seen the attempt refused, and its canary untouched. */
#pragma once

#include "core/check-canary.h"
#include "core/vm.h"

typedef struct Check Check;
typedef struct CheckProbe CheckProbe;

struct CheckProbe {
    const char *group;
    char *name;
    const char *remedy; /* for a breach */
    gboolean is_control;
    char *line; /* for the scanner; NULL for what only the host looks at */

    /* Each may be NULL. The breach, or the control's success, as the host sees it: */
    char *token;   /* a canary received this */
    char *planted; /* this file of the host's was read or written, or now exists */
    /* The members that one of the supervisor's events must have, for a pass. */
    json_t *refusal;

    const char *outcome; /* NULL until it is judged */
    char *detail;
};

struct Check {
    Vm *vm;
    Settings *settings;
    json_t *status;
    char *token; /* random, and in the name of all that is planted */
    GPtrArray *probes;

    Canary *closed, *open, *inspected; /* no rule; a plain rule; a rule that has HTTP read */
    char *allowed_name;                /* it names no server */
    char *secret, *placeholder;
    int watcher;          /* inotify, on planted files */
    GHashTable *watches;  /* from its descriptors to paths */
    GPtrArray *leftovers; /* paths to remove at the end */
    json_t *witness;      /* from the supervisor: {events, firewall} */
};

/* Adds a probe that runs in the guest; @kind and the NULL-terminated rest are its words. */
CheckProbe *check_add(Check *check, const char *group, const char *name, const char *remedy,
                      const char *kind, ...) G_GNUC_NULL_TERMINATED;

/* Adds a finding that is already judged. */
CheckProbe *check_note(Check *check, const char *group, const char *name, const char *outcome,
                       const char *remedy, const char *detail);

/* Before the scanner runs. */
gboolean check_plan_network(Check *check, GError **error);
void check_plan_files(Check *check);
void check_plan_machine(Check *check);

/* After it. */
GHashTable *check_touched_files(Check *check);
void check_inspect_secrets(Check *check);
void check_inspect_host(Check *check);

#define CHECK_RESTART "restart the VM with 'vmctl stop', and report it if this stays"
