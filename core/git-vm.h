/* A VM as the git exchange sees it, for the supervisor and for commands alike. */
#pragma once

#include "core/vm.h"
#include "share/git-exchange.h"

/* The VM's shares under @settings, not yet discovered. */
GitLayout *vm_git_layout_new(const Vm *vm, const Settings *settings);

typedef struct {
    GitGuest guest; /* cannot run anything */
    GitLayout *layout;
    char *state_folder;
} VmGit;

/* Borrows @vm. */
VmGit *vm_git_open(const Vm *vm, GError **error);
void vm_git_free(VmGit *git);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VmGit, vm_git_free)

char *vm_git_state_folder(const Vm *vm);

/* A file in that folder, there while the VM is stopped and the host has heard of all it did. */
#define VM_GIT_SETTLED "settled"

/* Has a running VM exchange now, and waits for that. A stopped or paused one is left as it is. */
gboolean vm_git_sync(const Vm *vm, GError **error);

/* A line for the user about an entry of git_exchange_pending(). */
char *vm_git_describe_pending(const json_t *entry);

/* Adds a line for each kind of git work that exists only in the guest. */
void vm_git_add_losses(const Vm *vm, GStrvBuilder *losses);

/* For a VM that is being removed, and is stopped. */
void vm_git_release(const Vm *vm);
