#include "core/vm-project.h"

#include "core/trust.h"
#include "share/git-run.h"

static json_t *count_changes(const GitRepo *repo)
{
    g_auto(GStrv) lines =
        git_lines(repo, GIT_ARGS("status", "--porcelain", "--ignore-submodules=all"), NULL, NULL);
    return lines ? json_integer(g_strv_length(lines)) : NULL;
}

json_t *vm_project_describe(const Vm *vm)
{
    g_autofree char *folder = json_member_dup_bytes(vm->record, "folder");
    g_autoptr(GitRepo) repo = folder ? git_repo_open(folder, NULL) : NULL;
    g_autofree char *branch = repo ? git_repo_branch(repo) : NULL;
    json_auto_t *proposal = vm_is_throwaway(vm) ? NULL : trust_proposal(vm, NULL, NULL);
    json_auto_t *difference = proposal ? trust_difference(vm, proposal) : NULL;
    return json_pack("{so so* sb}", "branch", json_bytes(branch), "changes",
                     repo ? count_changes(repo) : NULL, "proposes",
                     json_array_size(difference) > 0);
}
