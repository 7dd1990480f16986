#include "tui/actions.h"

#include "core/check.h"
#include "core/fork.h"
#include "core/network-hosts.h"
#include "core/network.h"
#include "core/packages.h"
#include "core/ports.h"
#include "core/snapshot.h"
#include "core/trust.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "core/vm-remove.h"
#include "core/worktree.h"
#include "tui/detail.h"
#include "tui/dialog.h"
#include "tui/list.h"
#include "tui/tabs.h"

#include <stdlib.h>

static gboolean consume(json_t *result)
{
    json_decref(result);
    return result != NULL;
}

static gboolean start(Work *work, GError **error)
{
    return vm_start(work->vm, work->user, error);
}

static gboolean stop(Work *work, GError **error)
{
    return user_confirm(work->user, "Shut the VM down? What runs in it will end.") &&
           vm_stop(work->vm, FALSE, error);
}

static gboolean cut_power(Work *work, GError **error)
{
    return user_confirm(work->user, "Cut the power? What the guest has not written is lost.") &&
           vm_stop(work->vm, TRUE, error);
}

static gboolean pause_vm(Work *work, GError **error)
{
    return vm_pause(work->vm, error);
}

static gboolean resume(Work *work, GError **error)
{
    return vm_resume(work->vm, error);
}

static gboolean hibernate(Work *work, GError **error)
{
    return vm_hibernate(work->vm, error);
}

static gboolean remove_vm(Work *work, GError **error)
{
    g_auto(GStrv) losses = vm_losses(work->vm, work->user);
    for (char **loss = losses; *loss; loss++)
        user_notice(work->user, "- %s", *loss);
    return user_confirm(work->user, "Delete the VM and its disks? The project's files stay.") &&
           vm_remove(work->vm, TRUE, work->user, error);
}

static gboolean check(Work *work, GError **error)
{
    return consume(check_run(work->vm, work->user, error));
}

static gboolean create(Work *work, GError **error)
{
    const char *typed = *work->text ? work->text : ".";
    gboolean is_in_home = g_str_equal(typed, "~") || g_str_has_prefix(typed, "~/");
    g_autofree char *path =
        g_strconcat(is_in_home ? g_get_home_dir() : "", typed + is_in_home, NULL);
    g_autofree char *folder = realpath(path, NULL);
    if (!folder)
        return error_errno(error, "cannot use %s", path);
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return error_set(error, VMCTL_ERROR_INVALID, "%s is a file; name a folder", folder);
    if (!(work->vm = vm_ensure(&(VmTarget){NULL, folder}, work->user, error)))
        return FALSE;
    work->show = g_strdup(work->vm->id);
    return start(work, error);
}

static gboolean add_worktree(Work *work, GError **error)
{
    return consume(
        worktree_add(&(VmTarget){work->vm->id, "/"}, work->text, NULL, NULL, work->user, error));
}

static gboolean publish(Work *work, GError **error)
{
    return ports_add(work->vm, PORT_PUBLISH, work->text, work->user, error);
}

static gboolean save_snapshot(Work *work, GError **error)
{
    return consume(snapshot_save(work->vm, NULL, SNAPSHOT_WHOLE, work->user, error));
}

static gboolean restore_snapshot(Work *work, GError **error)
{
    const char *name = json_member_string(work->item, "name");
    return user_confirm(work->user, "Go back to the snapshot '%s'? The present is saved first.",
                        name) &&
           snapshot_restore(work->vm, name, FALSE, NULL, work->user, error);
}

static gboolean remove_snapshot(Work *work, GError **error)
{
    const char *name = json_member_string(work->item, "name");
    return user_confirm(work->user, "Delete the snapshot '%s'?", name) &&
           snapshot_remove(work->vm, name, error);
}

static gboolean fork_vm(Work *work, GError **error)
{
    g_autoptr(Vm) child = vm_fork(work->vm, work->text, NULL, work->user, error);
    work->show = child ? g_strdup(child->id) : NULL;
    return child != NULL;
}

static gboolean end_command(Work *work, GError **error)
{
    g_autofree char *id = g_strdup_printf("%d", (int)json_member_int(work->item, "id"));
    return user_confirm(work->user, "End command %s?", id) &&
           vm_signal_command(work->vm, id, "TERM", error);
}

static gboolean trust(Work *work, GError **error)
{
    json_auto_t *proposal = trust_proposal(work->vm, NULL, error);
    if (!proposal)
        return FALSE;
    json_auto_t *difference = trust_difference(work->vm, proposal);
    if (!json_array_size(difference)) {
        user_notice(work->user, "The project proposes nothing new.");
        return TRUE;
    }
    g_autofree char *lines = trust_format_difference(difference);
    return user_confirm(work->user, "%s\nPut these settings in force?", lines) &&
           trust_adopt(work->vm, proposal, work->user, error);
}

static gboolean allow(Work *work, GError **error)
{
    const char *remedy = json_member_string(work->item, "remedy");
    if (!remedy)
        return error_set(error, VMCTL_ERROR_INVALID, "there is nothing to allow: %s",
                         json_member_string(work->item, "reason") ?: "it is allowed already");
    user_notice(work->user, "%s", remedy);
    return network_apply_remedy(work->vm, remedy, work->user, error);
}

static gboolean deny(Work *work, GError **error)
{
    g_autofree char *rule = host_with_port(json_member_string(work->item, "host"),
                                           (guint16)json_member_int(work->item, "port"), 0);
    user_notice(work->user, "vmctl net deny %s", rule);
    return network_add_rule(work->vm, RULE_DENY, rule, NULL, work->user, error);
}

static gboolean answer(Work *work, gboolean is_yes, gboolean remember, GError **error)
{
    return consume(network_answer(work->vm, json_member_int(work->item, "id"), is_yes, remember,
                                  NULL, work->user, error));
}

static gboolean allow_once(Work *work, GError **error)
{
    return answer(work, TRUE, FALSE, error);
}

static gboolean allow_always(Work *work, GError **error)
{
    return answer(work, TRUE, TRUE, error);
}

static gboolean deny_once(Work *work, GError **error)
{
    return answer(work, FALSE, FALSE, error);
}

static gboolean allow_scripts(Work *work, GError **error)
{
    if (!packages_allow_scripts(work->vm, (const char *[]){work->text, NULL}, work->user, error))
        return FALSE;
    user_notice(work->user, "'npm rebuild' in the VM runs what was skipped.");
    return TRUE;
}

const Action actions[] = {
    {'a', "allow", allow, .item = "host"},
    {'d', "deny", deny, .item = "host"},
    {'a', "allow once", allow_once, .item = "question"},
    {'A', "always allow", allow_always, .item = "question"},
    {'d', "deny", deny_once, .item = "question"},
    {'a', "approve", allow, .item = "package"},
    {'r', "restore", restore_snapshot, .item = "snapshot"},
    {'d', "delete", remove_snapshot, .item = "snapshot"},
    {'d', "end", end_command, .item = "command"},
    {'u', "start", start, .states = "stopped crashed hibernated"},
    {'x', "stop", stop, .states = "running paused hibernated"},
    {'x', "cut the power", cut_power, .states = "frozen draining creating"},
    {'p', "pause", pause_vm, .states = "running"},
    {'p', "resume", resume, .states = "paused"},
    {'c', "check", check, .tab = "check"},
    {'n', "new VM", create, .states = "",
     .prompt = "Which folder? Leave it empty for the current one."},
    {'w', "worktree", add_worktree, .prompt = "Which branch, old or new?", .tab = "files"},
    {'o', "open port", publish, .tab = "overview",
     .prompt = "Publish which port on the host's loopback? PORT, or HOST-PORT:GUEST-PORT."},
    {'v', "snapshot", save_snapshot, .tab = "snapshots"},
    {'f', "fork", fork_vm, .prompt = "Name the copy, and its branch."},
    {'t', "trust", trust, .states = NULL},
    {'i', "install scripts", allow_scripts, .prompt = "Which npm package may run its scripts?"},
    {'z', "hibernate", hibernate, .states = "running"},
    {'D', "delete VM", remove_vm, .states = NULL},
    {0},
};

static gboolean needs_vm(const Action *action)
{
    return !action->states || *action->states;
}

gboolean action_applies(const Action *action)
{
    json_t *status = list_selected();
    if (!needs_vm(action))
        return TRUE;
    return status && (!action->states || strstr(action->states, list_state(status))) &&
           (!action->item ||
            g_strcmp0(action->item, json_member_string(detail_item(), "kind")) == 0);
}

/* An action keeps the VM that it was begun for, whatever is selected by the time it is answered. */
typedef struct {
    const Action *action;
    char *id, *title;
} Begun;

static void proceed(const char *text, void *data)
{
    Begun *begun = data;
    const Action *action = begun->action;
    if (text)
        job_start(begun->title, action->run, begun->id, text,
                  action->item ? json_object_get(detail_item(), "value") : NULL);
    if (text && action->tab)
        detail_show_tab(tab_find(action->tab));
    g_free(begun->id);
    g_free(begun->title);
    g_free(begun);
}

void action_begin(const Action *action)
{
    json_t *status = needs_vm(action) ? list_selected() : NULL;
    Begun *begun = g_new(Begun, 1);
    *begun = (Begun){action, json_member_dup_bytes(status, "id"),
                     g_strjoin(" · ", action->label, json_member_string(status, "name"), NULL)};
    if (action->prompt)
        dialog_open(DIALOG_PROMPT, begun->title, action->prompt, proceed, begun);
    else
        proceed("", begun);
}
