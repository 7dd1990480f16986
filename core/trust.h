/* The settings that a project proposes, and adopting them. A guest can reach a repository's files,
 * so nothing in them counts until the user has seen it. */
#pragma once

#include "core/user.h"
#include "core/vm.h"

/* The layer that the project in @folder proposes; in the VM's own folder if that is NULL or is not
 * one of its shares. */
json_t *trust_proposal(const Vm *vm, const char *folder, GError **error);

/* An array of {name, trusted, proposed}, where either may be null; empty if nothing differs. */
json_t *trust_difference(const Vm *vm, json_t *proposal);

/* The same as lines with '-' and '+'. */
char *trust_format_difference(json_t *difference);

/* Puts exactly @proposal in force, whatever the project's file says by now. */
gboolean trust_adopt(Vm *vm, json_t *proposal, User *user, GError **error);

/* Tells the user if the project proposes something that is not in force. */
void trust_mention_proposal(const Vm *vm, User *user);
