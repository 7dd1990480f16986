#include "core/copy.h"
#include "vmctl/verb.h"

#define GUEST_PREFIX "vm:"

/* NULL if @operand names the host's side. */
static const char *guest_path(const char *operand)
{
    if (!g_str_has_prefix(operand, GUEST_PREFIX))
        return NULL;
    operand += strlen(GUEST_PREFIX);
    return *operand ? operand : ".";
}

static gboolean run_cp(Invocation *invocation, GError **error)
{
    char **operands = invocation->operands;
    guint last = g_strv_length(operands) - 1;
    gboolean is_inbound = guest_path(operands[last]) != NULL;
    for (guint i = 0; i < last; i++) {
        if (is_inbound == (guest_path(operands[i]) != NULL))
            return error_set(error, VMCTL_ERROR_INVALID,
                             "either the sources or the destination must start with '" GUEST_PREFIX
                             "', but not both");
    }
    g_autoptr(Vm) vm =
        is_inbound ? invocation_ensure_vm(invocation, error) : invocation_vm(invocation, error);
    if (!vm)
        return FALSE;

    /* With "/." the destination must be a folder that exists, so no source replaces another. */
    g_autofree char *destination = g_strconcat(
        is_inbound ? guest_path(operands[last]) : operands[last], last > 1 ? "/." : "", NULL);
    for (guint i = 0; i < last; i++) {
        if (!(is_inbound ? copy_to_guest : copy_from_guest)(
                vm, invocation->target.folder, is_inbound ? operands[i] : guest_path(operands[i]),
                destination, invocation_has(invocation, "root"), invocation->user, error))
            return FALSE;
    }
    return TRUE;
}

static const VerbOption cp_options[] = {
    {"recursive", NULL, "Changes nothing: folders are always copied whole"},
    {"root", NULL, "Read or write as the guest's root"},
    {0},
};

const Verb verbs_copy[] = {
    {"cp", "SOURCE... DESTINATION", "Copy files and folders; vm:PATH names the guest's side",
     run_cp, 2, ANY_NUMBER, 0, cp_options},
    {0},
};
