/* What the files behind part-network.h and network.h share. */
#pragma once

#include "core/part-network.h"
#include "core/supervisor.h"
#include "gateway/policy.h"

/* The list that holds rules of this action. */
const char *network_setting_name(RuleAction action);

/* The target that an event's fields name, with their strings borrowed. */
Target network_event_target(const json_t *fields);

/* "GET example.com:443/path", which the caller frees. */
char *network_describe_target(const Target *target);

/* network-notices.c: telling the user what was blocked. */
void network_notices_record(const char *kind, const json_t *fields);
void network_notices_show(Supervisor *supervisor, Command *command);
void network_notices_tick(Supervisor *supervisor);

/* network-questions.c: what ask rules are holding. */
void network_questions_add(Supervisor *supervisor, json_t *fields);
void network_questions_withdraw(gint64 call);
void network_questions_clear(void);
void network_questions_review(const Policy *policy);
json_t *network_questions_list(void);
void network_questions_answer(Supervisor *supervisor, SupervisorCall *call, json_t *params);

/* network-after.c: rules that hold only after a command has passed. */
void network_after_note(const Vm *vm, const Policy *policy, const Command *command);
void network_after_check(Supervisor *supervisor, const json_t *fields);

/* network-guest.c: what the guest's clients need to know. */
void network_guest_files(const Vm *vm, const char *certificate, const Registries *registries,
                         WireBuffer *fields);
void network_guest_environment(const Registries *registries, WireBuffer *fields);
