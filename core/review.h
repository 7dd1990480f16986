/* What a guest has changed on the host since the last review, and what waits for the user. */
#pragma once

#include "core/vm.h"

/* Returns {"pending", "files", "commits", "incomplete", "done", "failure"}: the entries of
 * git_exchange_pending(), git_review_files() and git_review_add_commits() for all the VM's shares,
 * and whether files are missing because there were too many. "failure" says why the last exchange
 * failed, if it did. If @mark_done, the next review starts from here. */
json_t *vm_review(const Vm *vm, gboolean mark_done, GError **error);

/* Settles the waiting change @name. @commit may be NULL, or else the start of the value that the
 * user has looked at. @folder chooses among repositories in which the same name waits. */
gboolean vm_review_settle(const Vm *vm, const char *folder, const char *name, const char *commit,
                          gboolean accept, GError **error);
