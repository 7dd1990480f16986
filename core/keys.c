#include "core/keys.h"

#include "common/files.h"
#include "common/process.h"
#include "core/config.h"
#include "core/ssh-agent.h"
#include "share/git-run.h"
#include "wire/protocol.h"

#define SETTING_GROUP "ssh."
#define PUBLIC_KEY_LIMIT ((gsize)64 << 10)
#define LITERAL_KEY_PREFIX "key::"

const char *keys_setting(KeyUse use)
{
    return use == KEY_SIGN ? SETTING_GROUP "sign" : SETTING_GROUP "forward";
}

const char *keys_use_name(KeyUse use)
{
    return keys_setting(use) + strlen(SETTING_GROUP);
}

gboolean keys_check(const char *text, GError **error)
{
    g_autoptr(GBytes) blob = ssh_key_blob(text);
    return blob || !*text ||
           error_set(error, VMCTL_ERROR_INVALID,
                     "that is not the line of a public key; set it with 'vmctl key'");
}

/* The line in the key's .pub file, if @name is the path of either half. */
static char *read_public_key(const char *name)
{
    g_autofree char *path = g_strconcat(name, g_str_has_suffix(name, ".pub") ? "" : ".pub", NULL);
    char *line = file_read(path, PUBLIC_KEY_LIMIT, NULL, NULL);
    return line ? g_strstrip(line) : NULL;
}

static char *gits_signing_key(const Vm *vm)
{
    g_autofree char *folder = json_member_dup_bytes(vm->record, "folder");
    g_autoptr(GitRepo) repo = folder ? git_repo_find(folder, NULL) : NULL;
    g_autofree char *format = repo ? git_ask(repo, GIT_ARGS("config", "gpg.format"), NULL) : NULL;
    g_autofree char *key =
        g_strcmp0(format, "ssh") == 0
            ? git_ask(repo, GIT_ARGS("config", "--path", "user.signingkey"), NULL)
            : NULL;
    if (key && g_str_has_prefix(key, LITERAL_KEY_PREFIX))
        return g_strdup(key + strlen(LITERAL_KEY_PREFIX));
    return g_steal_pointer(&key);
}

static json_t *describe_key(const char *key)
{
    g_autofree char *fingerprint = ssh_key_fingerprint(key);
    g_auto(GStrv) words = g_strsplit(key, " ", 3);
    return json_pack("{ss ss}", "fingerprint", fingerprint, "note", words[2] ? words[2] : "");
}

static gboolean refuse_key(char **held, gboolean was_named, GError **error)
{
    g_autoptr(GString) lines = g_string_new(NULL);
    for (; *held; held++) {
        json_auto_t *key = describe_key(*held);
        g_string_append_printf(lines, "\n  %s %s", json_member_string(key, "fingerprint"),
                               json_member_string(key, "note"));
    }
    return error_set(error, VMCTL_ERROR_NOT_FOUND, "%s; add it with 'ssh-add'%s%s",
                     was_named || !lines->len ? "your SSH agent does not hold that key"
                                              : "no key is named",
                     lines->len ? ", or name one of:" : "", lines->str);
}

gboolean keys_lend(Vm *vm, KeyUse use, const char *key, User *user, GError **error)
{
    const char *socket_path = g_getenv("SSH_AUTH_SOCK");
    g_autofree char *signer =
        use == KEY_SIGN ? program_find_host("ssh-keygen", "openssh-client", error) : g_strdup("");
    g_auto(GStrv) held = signer ? ssh_agent_keys(socket_path, error) : NULL;
    if (!held)
        return FALSE;
    g_autofree char *name = key || use != KEY_SIGN ? g_strdup(key) : gits_signing_key(vm);
    g_autofree char *from_file = name ? read_public_key(name) : NULL;
    const char *found = name                       ? ssh_agent_find_key(held, from_file ?: name)
                        : g_strv_length(held) == 1 ? held[0]
                                                   : NULL;
    if (!found)
        return refuse_key(held, name != NULL, error);
    g_autofree char *absolute = g_canonicalize_filename(socket_path, NULL);
    return vm_update(vm, json_pack("{so}", "ssh_agent", json_bytes(absolute)), error) &&
           config_set(vm, keys_setting(use), found, user, error);
}

gboolean keys_withdraw(Vm *vm, KeyUse use, User *user, GError **error)
{
    /* Empty, not unset, so that it also overrides the project's file and the user's. */
    return config_set(vm, keys_setting(use), "", user, error);
}

json_t *keys_list(const Vm *vm, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    json_t *list = settings ? json_array() : NULL;
    for (KeyUse use = 0; list && use < KEY_USES; use++) {
        const char *key = settings_text(settings, keys_setting(use));
        if (!*key)
            continue;
        json_t *row = describe_key(key);
        json_object_set_new(row, "use", json_string(keys_use_name(use)));
        json_array_append_new(list, row);
    }
    return list;
}

void keys_add_git_config(const Settings *settings, GString *config)
{
    g_auto(GStrv) words = g_strsplit(settings_text(settings, keys_setting(KEY_SIGN)), " ", 3);
    if (words[0])
        g_string_append_printf(config,
                               "[commit]\n\tgpgSign = true\n"
                               "[gpg]\n\tformat = ssh\n"
                               "[gpg \"ssh\"]\n\tprogram = " WIRE_GUEST_PROGRAM "\n"
                               "[user]\n\tsigningKey = " LITERAL_KEY_PREFIX "%s %s\n",
                               words[0], words[1]);
}
