#include "core/trust.h"

#include "common/files.h"
#include "common/text.h"
#include "core/config.h"
#include "core/packages-project.h"
#include "core/settings-file.h"
#include "core/vm-control.h"

#include <sys/stat.h>

/* The worktree that holds @folder, if that is shared; else the VM's own folder, or NULL. */
static char *project_folder(const Vm *vm, const char *folder)
{
    char *best = NULL;
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), index, share) {
        g_autofree char *path = json_member_dup_bytes(share, "path");
        if (folder && path && path_is_within(folder, path) &&
            (!best || strlen(path) > strlen(best))) {
            g_free(best);
            best = g_steal_pointer(&path);
        }
    }
    return best ? best : json_member_dup_bytes(vm->record, "folder");
}

json_t *trust_proposal(const Vm *vm, const char *folder, GError **error)
{
    g_autofree char *top = project_folder(vm, folder);
    if (!top)
        return json_object();
    g_autofree char *path = g_build_filename(top, SETTINGS_FILE_NAME, NULL);
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(error, VMCTL_ERROR_INVALID, "%s is not a plain file; replace it with one", path);
        return NULL;
    }
    json_t *proposal = settings_file_read(path, error);
    if (proposal)
        project_propose_scripts(top, proposal);
    return proposal;
}

json_t *trust_difference(const Vm *vm, json_t *proposal)
{
    json_t *trusted = json_object_get(vm->record, "trusted");
    json_auto_t *names = json_copy(proposal);
    json_object_update_missing(names, trusted);
    json_t *difference = json_array();
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused) {
        json_t *old = json_object_get(trusted, name);
        json_t *new = json_object_get(proposal, name);
        if (!json_equal(old, new))
            json_array_append_new(difference, json_pack("{ss sO? sO?}", "name", name, "trusted",
                                                        old, "proposed", new));
    }
    return difference;
}

static void append_line(GString *lines, char sign, json_t *change, const char *side)
{
    const char *text = json_member_string(change, side);
    g_autofree char *safe = text ? text_sanitize(text) : NULL;
    if (safe)
        g_string_append_printf(lines, "%c %s = %s\n", sign, json_member_string(change, "name"),
                               safe);
}

char *trust_format_difference(json_t *difference)
{
    GString *lines = g_string_new(NULL);
    for (gsize i = 0; i < json_array_size(difference); i++) {
        append_line(lines, '-', json_array_get(difference, i), "trusted");
        append_line(lines, '+', json_array_get(difference, i), "proposed");
    }
    return g_string_free(lines, FALSE);
}

gboolean trust_adopt(Vm *vm, json_t *proposal, User *user, GError **error)
{
    json_auto_t *difference = trust_difference(vm, proposal);
    if (!vm_update(vm, json_pack("{sO}", "trusted", proposal), error))
        return FALSE;
    for (gsize i = 0; i < json_array_size(difference); i++)
        config_mention_restart(vm, json_member_string(json_array_get(difference, i), "name"), user);
    return vm_announce_change(vm, error);
}

void trust_mention_proposal(const Vm *vm, User *user)
{
    g_autoptr(GError) error = NULL;
    json_auto_t *proposal = trust_proposal(vm, NULL, &error);
    json_auto_t *difference = proposal ? trust_difference(vm, proposal) : NULL;
    if (error)
        user_notice(user, "the project's settings cannot be read: %s", error->message);
    else if (json_array_size(difference))
        user_notice(
            user,
            "the project proposes settings that are not in force; see them with 'vmctl trust'");
}
