#include "core/trust.h"

#include "common/files.h"
#include "common/text.h"
#include "core/config.h"
#include "core/download-proposal.h"
#include "core/packages-project.h"
#include "core/settings-file.h"
#include "core/vm-control.h"
#include "core/vm-find.h"

#include <sys/stat.h>

/* The worktree that holds @folder, if that is shared; else the VM's own folder, or NULL. */
static char *project_folder(const Vm *vm, const char *folder)
{
    char *best = folder ? vm_share_around(vm, folder) : NULL;
    return best ? best : json_member_dup_bytes(vm->record, "folder");
}

/* They come first, so that the project's file can take one out with '!'. */
static void add_downloads(const Vm *vm, const char *top, json_t *proposal)
{
    g_autoptr(Settings) settings =
        settings_load(proposal, json_object_get(vm->record, "settings"), NULL);
    if (!settings || !g_str_equal(settings_text(settings, "network.profile"), "registries"))
        return;
    g_auto(GStrv) rules = download_proposal(top);
    g_autofree char *list = g_strjoinv("; ", rules);
    const char *own = json_member_string(proposal, "network.allow");
    if (*list)
        json_object_set_new(proposal, "network.allow",
                            json_sprintf("%s%s%s", list, own ? "; " : "", own ? own : ""));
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
    if (!proposal)
        return NULL;
    project_propose_scripts(top, proposal);
    add_downloads(vm, top, proposal);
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

/* A list's entries, or else the one text, as an array. */
static json_t *pieces_of(json_t *change, const char *side)
{
    const Setting *setting = setting_find(json_member_string(change, "name"), NULL, NULL);
    const char *text = json_member_string(change, side);
    json_t *entries = text && setting && setting->type == SETTING_LIST
                          ? setting_parse(setting, text, NULL)
                          : NULL;
    return entries ? entries : json_pack("[s*]", text);
}

static void append_lines(GString *lines, char sign, json_t *change, json_t *pieces)
{
    for (gsize i = 0; i < json_array_size(pieces); i++) {
        g_autofree char *safe = text_sanitize(json_string_value(json_array_get(pieces, i)));
        g_string_append_printf(lines, "%c %s = %s\n", sign, json_member_string(change, "name"),
                               safe);
    }
}

char *trust_format_difference(json_t *difference)
{
    GString *lines = g_string_new(NULL);
    gsize index;
    json_t *change;
    json_array_foreach (difference, index, change) {
        json_auto_t *old = pieces_of(change, "trusted");
        json_auto_t *new = pieces_of(change, "proposed");
        json_auto_t *gone = json_array_without(old, new);
        json_auto_t *added = json_array_without(new, old);
        /* Where only the order differs, that is what the user must see. */
        gboolean is_reordered = !gone && !added;
        append_lines(lines, '-', change, is_reordered ? old : gone);
        append_lines(lines, '+', change, is_reordered ? new : added);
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
