/* The files that a VM has fetched from package registries, each once: a line of JSON with the
 * format's number, then a line for each. It only grows, and is no part of a snapshot. */
#pragma once

#include "core/vm.h"

#define VM_PACKAGE_LEDGER "packages.jsonl"

/* The entries, each with a "name" and a "version". */
json_t *ledger_read(const Vm *vm, GError **error);

/* For the VM's supervisor. Stores what it knows of @fields, unless the file was fetched before. */
gboolean ledger_add(const Vm *vm, const json_t *fields, gboolean *is_new, GError **error);
