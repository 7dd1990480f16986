#include "core/undo.h"

#include "core/share-policy.h"
#include "share/undo.h"

static void insert_by_time(json_t *list, json_t *batch)
{
    gsize index = 0;
    while (index < json_array_size(list) &&
           g_strcmp0(json_member_string(json_array_get(list, index), "id"),
                     json_member_string(batch, "id")) > 0)
        index++;
    json_array_insert(list, index, batch);
}

json_t *undo_list(const Vm *vm, GError **error)
{
    json_auto_t *list = json_array();
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), index, share) {
        g_autofree char *guest_path = json_member_dup_bytes(share, "guest_path");
        g_autofree char *name = share_policy_name(guest_path ? guest_path : "");
        json_auto_t *batches = share_undo_list(&(UndoShare){vm->state_dir, name, NULL}, error);
        if (!batches)
            return NULL;
        gsize position;
        json_t *batch;
        json_array_foreach (batches, position, batch) {
            json_object_set(batch, "share", json_object_get(share, "path"));
            json_object_set_new(batch, "name", json_string(name));
            insert_by_time(list, batch);
        }
    }
    return g_steal_pointer(&list);
}

/* Sets @remaining to the number of the guest's batches that were not chosen. */
static json_t *choose(const Vm *vm, UndoChoice choice, gboolean with_replaced, int *remaining,
                      GError **error)
{
    json_auto_t *list = undo_list(vm, error);
    if (!list)
        return NULL;
    json_auto_t *chosen = json_array();
    *remaining = 0;
    gsize index;
    json_t *batch;
    json_array_foreach (list, index, batch) {
        gboolean is_guests = !json_member_bool(batch, "replaced");
        if (choice.id ? g_str_equal(choice.id, json_member_string(batch, "id"))
                      : (is_guests || with_replaced) && (choice.all || !json_array_size(chosen)))
            json_array_append(chosen, batch);
        else
            *remaining += is_guests;
    }
    if (!choice.id || json_array_size(chosen) > 0)
        return g_steal_pointer(&chosen);
    error_set(error, VMCTL_ERROR_NOT_FOUND, "nothing is kept as '%s'; see 'vmctl undo --list'",
              choice.id);
    return NULL;
}

static json_t *whole_path(const char *top, const json_t *relative)
{
    g_autofree char *path = json_dup_bytes(relative);
    g_autofree char *whole = g_build_filename(top, path, NULL);
    return json_bytes(whole);
}

static void add_outcome(json_t *total, json_t *outcome, const char *top)
{
    const char *key;
    json_t *entries;
    json_object_foreach (outcome, key, entries) {
        gsize index;
        json_t *entry;
        json_array_foreach (entries, index, entry) {
            json_t *path = json_object_get(entry, "path");
            if (path)
                json_object_set_new(entry, "path", whole_path(top, path));
            json_array_append_new(json_object_get(total, key),
                                  path ? json_incref(entry) : whole_path(top, entry));
        }
    }
}

json_t *undo_restore(const Vm *vm, UndoChoice choice, GError **error)
{
    int remaining;
    json_auto_t *chosen = choose(vm, choice, FALSE, &remaining, error);
    if (!chosen)
        return NULL;
    json_auto_t *total =
        json_pack("{s[] s[] s[] si}", "restored", "replaced", "failed", "remaining", remaining);
    gsize index;
    json_t *batch;
    json_array_foreach (chosen, index, batch) {
        g_autofree char *top = json_member_dup_bytes(batch, "share");
        UndoShare share = {vm->state_dir, json_member_string(batch, "name"), top};
        json_auto_t *outcome = share_undo_restore(&share, json_member_string(batch, "id"), error);
        if (!outcome)
            return NULL;
        add_outcome(total, outcome, top);
    }
    return g_steal_pointer(&total);
}

void undo_add_losses(const Vm *vm, GStrvBuilder *losses)
{
    json_auto_t *list = undo_list(vm, NULL);
    gint64 count = 0;
    gsize index;
    json_t *batch;
    json_array_foreach (list, index, batch)
        count += json_member_int(batch, "count");
    g_autofree char *loss = g_strdup_printf("the copies that 'vmctl undo' keeps of what the guest "
                                            "deleted or overwrote (%" G_GINT64_FORMAT ")",
                                            count);
    if (count > 0)
        g_strv_builder_add(losses, loss);
}

gboolean undo_forget(const Vm *vm, UndoChoice choice, GError **error)
{
    if (!choice.id && !choice.all)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "say what to forget: an ID from 'vmctl undo --list', or --all");
    int remaining;
    json_auto_t *chosen = choose(vm, choice, TRUE, &remaining, error);
    gsize index;
    json_t *batch;
    json_array_foreach (chosen, index, batch) {
        UndoShare share = {vm->state_dir, json_member_string(batch, "name"), NULL};
        if (!share_undo_forget(&share, json_member_string(batch, "id"), error))
            return FALSE;
    }
    return chosen != NULL;
}
