#include "core/sandbox-spec.h"

#include "core/settings.h"
#include "core/shareable.h"
#include "images/base/image.h"

#include <stdlib.h>

#define CLOSED_PROFILE "none"

/* Each reaches all that the one before it does. */
static const char *const profiles[] = {CLOSED_PROFILE, "registries", "public"};

void sandbox_spec_clear(SandboxSpec *spec)
{
    g_clear_pointer(&spec->machine, json_decref);
    g_clear_pointer(&spec->access, json_decref);
    g_clear_pointer(&spec->shares, json_decref);
}

static gboolean put_setting(json_t *layer, const char *name, json_t *value, GError **error)
{
    if (!value)
        return TRUE;
    g_autofree char *text =
        json_is_integer(value) ? g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(value))
                               : json_dup_bytes(value);
    if (!text)
        return error_set(error, VMCTL_ERROR_INVALID, "%s must be text", name);
    const Setting *setting = setting_find(name, NULL, error);
    json_auto_t *parsed = setting ? setting_parse(setting, text, error) : NULL;
    if (parsed)
        json_object_set_new(layer, name, json_string(text));
    return parsed != NULL;
}

static gboolean put_rules(json_t *layer, const char *name, json_t *rules, GError **error)
{
    g_auto(GStrv) list = json_dup_bytes_array(rules);
    for (char **rule = list; *rule; rule++) {
        /* In a list setting, these would make two rules of one, or take out one of the user's. */
        if (strpbrk(*rule, ";,!"))
            return error_set(error, VMCTL_ERROR_INVALID,
                             "'%s' is not one network rule; leave out ';', ',' and '!'", *rule);
    }
    g_autofree char *joined = g_strjoinv("; ", list);
    json_auto_t *text = *list ? json_bytes(joined) : NULL;
    return put_setting(layer, name, text, error);
}

static gboolean put_variables(json_t *layer, json_t *variables, GError **error)
{
    const char *variable;
    json_t *value;
    json_object_foreach (variables, variable, value) {
        g_autofree char *name = g_strconcat("env.", variable, NULL);
        if (!put_setting(layer, name, value, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean refuse(const char *what, json_t *value, const char *option, GError **error)
{
    g_autofree char *text = json_dup_bytes(value);
    return error_set(error, VMCTL_ERROR_REFUSED,
                     "%s '%s' is not permitted; the user can permit it by starting this server "
                     "with --%s",
                     what, text, option);
}

static int profile_rank(json_t *profile)
{
    for (gsize i = 0; profile && i < G_N_ELEMENTS(profiles); i++) {
        if (g_strcmp0(json_string_value(profile), profiles[i]) == 0)
            return (int)i;
    }
    return profile ? -1 : 0;
}

static gboolean check_policy(json_t *request, json_t *policy, GError **error)
{
    json_t *image = json_object_get(request, "image");
    if (image && !json_array_holds(json_object_get(policy, "images"), image))
        return refuse("the image", image, "image", error);
    json_t *network = json_object_get(request, "network");
    if (profile_rank(network) > profile_rank(json_object_get(policy, "network")))
        return refuse("the network", network, "network", error);
    gsize index;
    json_t *entry;
    json_array_foreach (json_object_get(request, "allow"), index, entry) {
        if (!json_array_holds(json_object_get(policy, "allow"), entry))
            return refuse("the rule", entry, "allow", error);
    }
    return TRUE;
}

/* Only the very folder counts. One inside it could be a link that a guest made, or a folder that
 * the rules of the whole share hide or protect. */
static gboolean check_share_policy(json_t *path, gboolean is_writable, json_t *policy,
                                   GError **error)
{
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(policy, "shares"), index, share) {
        if (json_equal(json_object_get(share, "path"), path) &&
            (!is_writable || json_member_bool(share, "writable")))
            return TRUE;
    }
    return is_writable ? refuse("writing to", path, "writable", error)
                       : refuse("sharing", path, "share", error);
}

static json_t *resolve_folder(json_t *given, GError **error)
{
    g_autofree char *path = json_dup_bytes(given);
    g_autofree char *real = path ? realpath(path, NULL) : NULL;
    if (!path)
        error_set(error, VMCTL_ERROR_INVALID, "a share needs a \"path\"");
    else if (!real)
        error_errno(error, "cannot share %s", path);
    else if (!g_file_test(real, G_FILE_TEST_IS_DIR))
        error_set(error, VMCTL_ERROR_INVALID, "%s is not a folder; share the one that holds it",
                  path);
    else if (shareable_check(real, error))
        return json_bytes(real);
    return NULL;
}

static gboolean put_shares(json_t *shares, json_t *asked, json_t *policy, GError **error)
{
    json_auto_t *seen = json_array();
    gsize index;
    json_t *share;
    json_array_foreach (asked, index, share) {
        gboolean is_writable = json_member_bool(share, "writable");
        json_t *given = json_object_get(share, "path");
        /* Before the host is looked at, so that an error says nothing of what exists there; and
         * after, since the folder may have become a link. */
        if (policy && !check_share_policy(given, is_writable, policy, error))
            return FALSE;
        json_auto_t *path = resolve_folder(given, error);
        if (!path || (policy && !check_share_policy(path, is_writable, policy, error)))
            return FALSE;
        if (json_array_holds(seen, path))
            return error_set(error, VMCTL_ERROR_INVALID, "a folder is shared twice; name it once");
        json_array_append(seen, path);
        json_array_append_new(shares, json_pack("{sO sO sb}", "path", path, "guest_path", path,
                                                "read_only", !is_writable));
    }
    return TRUE;
}

static gboolean put_machine(json_t *layer, json_t *request, json_t *policy, GError **error)
{
    for (const char **key = (const char *[]){"image", "cpus", "memory", NULL}; *key; key++) {
        g_autofree char *name = g_strconcat("vm.", *key, NULL);
        json_t *value = json_object_get(request, *key);
        if (!put_setting(layer, name, value ? value : json_object_get(policy, *key), error))
            return FALSE;
    }
    const char *image = json_member_string(layer, "vm.image");
    json_object_set_new(layer, "network.profile", json_string(CLOSED_PROFILE));
    return !image || image_check_name(image, error);
}

gboolean sandbox_spec_init(SandboxSpec *spec, json_t *request, json_t *policy, GError **error)
{
    *spec = (SandboxSpec){json_object(), json_object(), json_array()};
    json_t *network = json_object_get(request, "network");
    if (profile_rank(network) < 0)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "the network must be one of: none, registries, public");
    return (!policy || check_policy(request, policy, error)) &&
           put_machine(spec->machine, request, policy, error) &&
           put_setting(spec->access, "network.profile", profile_rank(network) ? network : NULL,
                       error) &&
           put_rules(spec->access, "network.allow", json_object_get(request, "allow"), error) &&
           put_rules(spec->access, "network.deny", json_object_get(request, "deny"), error) &&
           put_variables(spec->access, json_object_get(request, "env"), error) &&
           put_shares(spec->shares, json_object_get(request, "shares"), policy, error);
}

gboolean sandbox_policy_prepare(json_t *policy, GError **error)
{
    g_auto(SandboxSpec) widest = {0};
    g_autoptr(Settings) settings = settings_load_for_sandbox(NULL, error);
    if (!settings || !sandbox_spec_init(&widest, policy, NULL, error))
        return FALSE;
    if (!json_array_size(json_object_get(policy, "images")))
        json_object_set_new(policy, "images",
                            json_pack("[O]", settings_value(settings, "vm.image")));
    gsize index;
    json_t *share;
    json_array_foreach (json_object_get(policy, "shares"), index, share)
        json_object_set(share, "path",
                        json_object_get(json_array_get(widest.shares, index), "path"));
    return TRUE;
}
