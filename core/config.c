#include "core/config.h"

#include "core/settings-file.h"
#include "core/vm-control.h"
#include "core/vm-disks.h"

json_t *config_get(const Vm *vm, const char *name, GError **error)
{
    g_autofree char *canonical = NULL;
    g_autoptr(Settings) settings =
        !name || setting_find(name, &canonical, error) ? vm_settings(vm, error) : NULL;
    if (!settings)
        return NULL;
    json_auto_t *all = settings_describe(settings);
    if (!name)
        return g_steal_pointer(&all);
    if (json_object_get(all, canonical))
        return json_pack("{sO}", canonical, json_object_get(all, canonical));
    error_set(error, VMCTL_ERROR_NOT_FOUND, "%s is not set; set it with 'vmctl config set'",
              canonical);
    return NULL;
}

typedef enum { CHANGE_SET, CHANGE_ADD, CHANGE_REMOVE } ChangeKind;

typedef struct {
    ChangeKind kind;
    const Setting *setting;
    const char *name, *text;
    const Vm *vm;
} Change;

static gboolean list_holds(const Change *change, json_t *layer, gboolean *holds, GError **error)
{
    json_t *trusted = change->vm ? json_object_get(change->vm->record, "trusted") : NULL;
    g_autoptr(Settings) settings = settings_load(trusted, layer, error);
    g_auto(GStrv) list = settings ? settings_list(settings, change->name) : NULL;
    *holds = list && g_strv_contains((const char *const *)list, change->text);
    return list != NULL;
}

static void append_entry(GString *list, const char *prefix, const char *entry)
{
    g_string_append_printf(list, "%s%s%s", list->len ? "; " : "", prefix, entry);
}

static gboolean change_list(const Change *change, json_t *layer, GError **error)
{
    const char *old = json_member_string(layer, change->name);
    json_auto_t *entries = setting_parse(change->setting, old ? old : "", error);
    g_autoptr(GString) list = g_string_new(NULL);
    gboolean was_here = FALSE;
    for (gsize i = 0; i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        if (!g_str_equal(entry + (*entry == '!'), change->text))
            append_entry(list, "", entry);
        was_here = was_here || g_str_equal(entry, change->text);
    }

    gboolean is_in_force = FALSE;
    if (!entries || !list_holds(change, layer, &is_in_force, error))
        return FALSE;
    if (change->kind == CHANGE_REMOVE && !is_in_force)
        return error_set(error, VMCTL_ERROR_NOT_FOUND,
                         "%s has no entry '%s'; 'vmctl config get %s' shows them", change->name,
                         change->text, change->name);
    json_object_set_new(layer, change->name, json_string(list->str));
    gboolean is_inherited = !was_here;
    if (change->vm && !list_holds(change, layer, &is_inherited, error))
        return FALSE;
    if (change->kind == CHANGE_ADD || is_inherited)
        append_entry(list, change->kind == CHANGE_ADD ? "" : "!", change->text);
    if (list->len)
        json_object_set_new(layer, change->name, json_string(list->str));
    else
        json_object_del(layer, change->name);
    return TRUE;
}

static gboolean change_layer(json_t *layer, const Change *change, GError **error)
{
    if (change->kind != CHANGE_SET)
        return change_list(change, layer, error);
    if (change->text)
        json_object_set_new(layer, change->name, json_string(change->text));
    else
        json_object_del(layer, change->name);
    return TRUE;
}

static gboolean change_record(json_t *record, void *change, GError **error)
{
    return change_layer(json_object_get(record, "settings"), change, error);
}

static gboolean change_users_file(const Change *change, GError **error)
{
    /* A plain change does not read the file first, so that it can mend a wrong value there. */
    g_autofree char *path = settings_file_of_user();
    json_auto_t *layer =
        change->kind == CHANGE_SET ? json_object() : settings_file_read(path, error);
    return layer && change_layer(layer, change, error) &&
           settings_file_set(path, change->name, json_member_string(layer, change->name), error);
}

void config_mention_restart(const Vm *vm, const char *name, User *user)
{
    const Setting *setting = setting_find(name, NULL, NULL);
    if (setting && setting->needs_restart && vm_is_alive(vm))
        user_notice(user, "%s takes effect after 'vmctl stop'", name);
    if (setting && setting->needs_upgrade && vm_has_disks(vm))
        user_notice(user, "%s takes effect after 'vmctl upgrade'", name);
}

static gboolean make_change(Vm *vm, ChangeKind kind, const char *name, const char *text, User *user,
                            GError **error)
{
    g_autofree char *canonical = NULL;
    const Setting *setting = setting_find(name, &canonical, error);
    json_auto_t *value = setting && text ? setting_parse(setting, text, error) : NULL;
    if (!setting || (text && !value))
        return FALSE;
    if (kind != CHANGE_SET && g_strcmp0(json_string_value(json_array_get(value, 0)), text) != 0)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "'%s' is not one entry; leave out ';', ',' and outer spaces", text);

    Change change = {kind, setting, canonical, text, vm};
    if (!vm) {
        if (!change_users_file(&change, error))
            return FALSE;
        vm_announce_change_to_all(user);
        return TRUE;
    }
    if (!vm_edit(vm, change_record, &change, error))
        return FALSE;
    config_mention_restart(vm, canonical, user);
    return vm_announce_change(vm, error);
}

gboolean config_set(Vm *vm, const char *name, const char *text, User *user, GError **error)
{
    return make_change(vm, CHANGE_SET, name, text, user, error);
}

gboolean config_list_add(Vm *vm, const char *name, const char *entry, User *user, GError **error)
{
    return make_change(vm, CHANGE_ADD, name, entry, user, error);
}

gboolean config_list_remove(Vm *vm, const char *name, const char *entry, User *user, GError **error)
{
    return make_change(vm, CHANGE_REMOVE, name, entry, user, error);
}
