/* How a VM's project stands on the host. Runs git, so it may take long. */
#pragma once

#include "core/vm.h"

/* {"branch", "changes", "proposes"}: the branch, or null; how many paths are not committed, if git
 * could tell; and whether it proposes settings that are not in force. */
json_t *vm_project_describe(const Vm *vm);
