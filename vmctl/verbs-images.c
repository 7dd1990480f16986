#include "common/format.h"
#include "core/copy.h"
#include "core/delta.h"
#include "core/image-build.h"
#include "core/storage.h"
#include "core/upgrade.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

static char *join_strings(json_t *array)
{
    g_auto(GStrv) words = json_dup_bytes_array(array);
    return words && *words ? g_strjoinv(", ", words) : g_strdup("-");
}

static gboolean run_image_build(Invocation *invocation, GError **error)
{
    char **operands = invocation->operands;
    if (!operands[0])
        return image_build_base(invocation->user, error);
    return image_build(&invocation->target, operands[0], operands[1] ? operands[1] : ".",
                       invocation_option(invocation, "builder"), invocation->user, error);
}

static gboolean run_image_import(Invocation *invocation, GError **error)
{
    char **operands = invocation->operands;
    return image_build_from_import(operands[0], operands[1], invocation->user, error);
}

static gboolean run_image_rm(Invocation *invocation, GError **error)
{
    return image_delete(invocation->operands[0], error);
}

static char *format_source(json_t *row)
{
    const char *source = json_member_string(row, "source");
    const char *digest = json_member_string(row, "digest");
    json_t *recipe = json_object_get(row, "recipe");
    if (recipe)
        return json_dumps(recipe, 0);
    if (source && digest && !strstr(source, digest))
        return g_strdup_printf("%s@%s", source, digest);
    return g_strdup(source ? source : "-");
}

static void print_images(json_t *rows)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"KIND", "NAME", "AGE", "DISK", "VMS", "SOURCE", NULL});
    gsize index;
    json_t *row;
    json_array_foreach (rows, index, row) {
        table_add(table, json_member_string(row, "kind"));
        table_take(table, g_strconcat(json_member_string(row, "name"),
                                      json_member_bool(row, "outdated") ? " (old)" : "", NULL));
        table_take(table, format_member_age(row, "created"));
        table_take(table, format_member_size(row, "size"));
        table_take(table, join_strings(json_object_get(row, "vms")));
        table_take(table, format_source(row));
    }
    table_print(table);
}

static gboolean run_image_ls(Invocation *invocation, GError **error)
{
    return invocation_report(invocation, storage_list(), print_images);
}

static char *format_remark(json_t *change)
{
    const char *risk = json_member_string(change, "risk");
    const char *package = json_member_string(change, "package");
    gint64 files = json_member_int(change, "files");
    if (risk)
        return g_strdup_printf("! %s%s%s", risk, package ? ", from " : "", package ? package : "");
    return files ? g_strdup_printf("%" G_GINT64_FORMAT " file%s", files, files == 1 ? "" : "s")
                 : g_strdup("");
}

/* Returns how many were left out, as being a package's or routine. */
static gsize print_changes(json_t *changes, gboolean all)
{
    g_autoptr(Table) table = table_new((const char *[]){"", "", "", NULL});
    gsize index;
    gsize left_out = 0;
    json_t *change;
    json_array_foreach (changes, index, change) {
        if (!all && !json_object_get(change, "risk") &&
            (json_object_get(change, "package") || json_object_get(change, "routine"))) {
            left_out++;
            continue;
        }
        const char *kind = json_member_string(change, "change");
        table_add(table, kind ? kind : "");
        table_take(table, format_member_path(change, "path"));
        table_take(table, format_remark(change));
    }
    table_print(table);
    return left_out;
}

static void print_names(const char *label, json_t *names)
{
    g_autofree char *list = join_strings(names);
    if (json_array_size(names))
        print_line("%s: %s", label, list);
}

static void print_diff(json_t *report)
{
    gsize left_out = print_changes(json_object_get(report, "changes"), FALSE);
    print_names("Packages installed", json_object_get(report, "packages"));
    if (left_out)
        print_line("--all also shows %zu changes to packages' files, caches and logs.", left_out);
}

static void print_whole_diff(json_t *report)
{
    print_changes(json_object_get(report, "changes"), TRUE);
}

static gboolean run_delta_diff(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm &&
           invocation_report(invocation, delta_diff(vm, FALSE, invocation->user, error),
                             invocation_has(invocation, "all") ? print_whole_diff : print_diff);
}

static gboolean run_delta_get(Invocation *invocation, GError **error)
{
    char **operands = invocation->operands;
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && copy_from_disks(vm, invocation->target.folder, operands[0],
                                 operands[1] ? operands[1] : ".", invocation->user, error);
}

static void print_upgrade(json_t *result)
{
    json_t *left_behind = json_object_get(result, "left_behind");
    print_line("%s",
               json_member_bool(result, "upgraded")
                   ? "Upgraded. 'vmctl upgrade --undo' goes back."
                   : "There is nothing newer to move to. 'vmctl image build' makes a new base.");
    print_names("Brought back", json_object_get(result, "restored"));
    print_names("Not brought back", json_object_get(result, "not_restored"));
    if (json_array_size(left_behind)) {
        print_line("Left behind on the old system disk:");
        print_changes(left_behind, TRUE);
    }
}

static gboolean run_upgrade(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    if (!vm)
        return FALSE;
    if (invocation_has(invocation, "undo"))
        return vm_upgrade_undo(vm, error);
    if (invocation_has(invocation, "forget"))
        return vm_upgrade_forget(vm, error);
    json_t *result = vm_upgrade(vm, invocation->user, error);
    invocation->status = json_array_size(json_object_get(result, "not_restored")) > 0;
    return invocation_report(invocation, result, print_upgrade);
}

static const VerbOption build_options[] = {
    {"builder", "IMAGE", "Build in that image, which has buildah or Nix"}, {0}};

static const VerbOption upgrade_options[] = {
    {"undo", NULL, "Go back to the system disk and kernel from before the last upgrade"},
    {"forget", NULL, "Delete those, so that the upgrade can no longer be undone"},
    {"yes", NULL, "Go on even if the old system disk cannot be read"},
    {0},
};

static const VerbOption diff_options[] = {
    {"all", NULL, "Also list packages' files, caches and logs"}, {0}};

const Verb verbs_images[] = {
    {"image build", "[NAME [SOURCE]]",
     "Build the base anew, or an image from a Containerfile or a flake", run_image_build, 0, 2, 0,
     build_options},
    {"image import", "NAME SOURCE", "Make an image of a container image or a root tarball",
     run_image_import, 2, 2, 0, NULL},
    {"image ls", "", "List images, recipes and kernels, with their disk use", run_image_ls, 0, 0,
     VERB_JSON, NULL},
    {"image rm", "NAME", "Remove an image; VMs that use it keep it", run_image_rm, 1, 1, 0, NULL},
    {"upgrade", "", "Move the VM to the newest image, recipe and kernel", run_upgrade, 0, 0,
     VERB_JSON, upgrade_options},
    {"delta diff", "", "List what the VM has changed on its disks", run_delta_diff, 0, 0, VERB_JSON,
     diff_options},
    {"delta get", "PATH [DESTINATION]", "Copy files off the VM's disks without starting it",
     run_delta_get, 1, 2, 0, NULL},
    {0},
};
