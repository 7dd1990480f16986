#include "core/keys.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

static void print_keys(json_t *keys)
{
    g_autoptr(Table) table = table_new((const char *[]){"USE", "KEY", "NOTE", NULL});
    gsize index;
    json_t *key;
    json_array_foreach (keys, index, key) {
        table_add(table, json_member_string(key, "use"));
        table_add(table, json_member_string(key, "fingerprint"));
        table_add(table, json_member_string(key, "note"));
    }
    table_print(table);
}

static gboolean lend(Invocation *invocation, KeyUse use, GError **error)
{
    g_autoptr(Vm) vm = invocation_ensure_vm(invocation, error);
    return vm && keys_lend(vm, use, invocation->operands[0], invocation->user, error) &&
           invocation_report(invocation, keys_list(vm, error), print_keys);
}

static gboolean run_key_sign(Invocation *invocation, GError **error)
{
    return lend(invocation, KEY_SIGN, error);
}

static gboolean run_key_forward(Invocation *invocation, GError **error)
{
    return lend(invocation, KEY_FORWARD, error);
}

static gboolean run_key_rm(Invocation *invocation, GError **error)
{
    for (KeyUse use = 0; use < KEY_USES; use++) {
        if (g_str_equal(invocation->operands[0], keys_use_name(use))) {
            g_autoptr(Vm) vm = invocation_vm(invocation, error);
            return vm && keys_withdraw(vm, use, invocation->user, error);
        }
    }
    return error_set(error, VMCTL_ERROR_INVALID, "usage: vmctl key rm sign|forward");
}

static gboolean run_key_ls(Invocation *invocation, GError **error)
{
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    return vm && invocation_report(invocation, keys_list(vm, error), print_keys);
}

const Verb verbs_keys[] = {
    {"key sign", "[KEY]", "Have your SSH agent sign the guest's commits, and nothing else",
     run_key_sign, 0, 1, VERB_JSON, NULL},
    {"key forward", "KEY", "Let the guest log in with this one key of your SSH agent",
     run_key_forward, 1, 1, VERB_JSON, NULL},
    {"key rm", "sign|forward", "Take a key back", run_key_rm, 1, 1, 0, NULL},
    {"key ls", "", "Show the keys that the guest may use", run_key_ls, 0, 0, VERB_JSON, NULL},
    {0},
};
