/* A VM's network rules: changing, listing and explaining them, and answering their questions.
 * Where @vm may be NULL it stands for the user's own settings, which apply to every VM. */
#pragma once

#include "core/user.h"
#include "core/vm.h"
#include "gateway/registries.h"
#include "gateway/rule.h"

/* For the table of settings. */
gboolean network_check_allow_rule(const char *text, GError **error);
gboolean network_check_ask_rule(const char *text, GError **error);
gboolean network_check_deny_rule(const char *text, GError **error);

/* A gateway's configuration, as far as the settings decide it. */
json_t *network_config(const Settings *settings, const Registries *registries);

/* As the user typed them. Each may be NULL. */
typedef struct {
    const char *duration, *requests, *bytes, *after, *ca_file;
} RuleOptions;

/* Replaces a rule of the same action that differs only in its options. @vm and @options may be
 * NULL. */
gboolean network_add_rule(Vm *vm, RuleAction action, const char *rule, const RuleOptions *options,
                          User *user, GError **error);

/* Removes the rules that @rule names, whatever their options. @action is "allow", "ask", "deny",
 * or NULL for any. @vm may be NULL. */
gboolean network_remove_rule(Vm *vm, const char *action, const char *rule, User *user,
                             GError **error);

/* {"profile", "rules": [{"action", "rule", "source", "expired"}], "registries", "sets",
 * "questions"}. @vm may be NULL. */
json_t *network_list(const Vm *vm, GError **error);

/* What the rules say of a URL or HOST[:PORT], with no look-up and no traffic: {"target", "verdict"
 * (an action), "reason", "opened", "notes", and perhaps "rule", "remedy"}. @vm and @method may be
 * NULL. */
json_t *network_test(const Vm *vm, const char *method, const char *place, GError **error);

/* What ask rules are holding: [{"id", "target", "host", "port", "rule", and perhaps "method",
 * "path"}]. */
json_t *network_questions(const Vm *vm, GError **error);

/* If @remember, the answer also becomes a rule, for @duration unless that is NULL. Returns the
 * question. */
json_t *network_answer(Vm *vm, gint64 id, gboolean allow, gboolean remember, const char *duration,
                       User *user, GError **error);
