/* Named sets of rules, written @NAME. */
#pragma once

typedef struct {
    const char *name;
    const char *summary;
    const char *const *rules; /* ends with NULL */
} RuleSet;

/* Ends with a row whose name is NULL. */
extern const RuleSet rule_sets[];
