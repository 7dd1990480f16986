#include "core/key-filter.h"

#include "common/files.h"
#include "common/process.h"
#include "core/ssh-agent.h"
#include "wire/key-agent.h"

#define SIGNER_SECONDS "120"
#define SIGNATURE_LIMIT ((gsize)64 << 10)

/* Tags and push certificates share the namespace "git", but begin otherwise. */
#define OBJECT_ID "[0-9a-f]{40}(?:[0-9a-f]{24})?"
#define COMMIT_PATTERN                                                                             \
    "\\Atree " OBJECT_ID "\\n(?:parent " OBJECT_ID "\\n){0,100}author [^\\n]*+\\ncommitter "

static GByteArray *new_message(guint8 type, const char *text)
{
    GByteArray *message = g_byte_array_append(g_byte_array_new(), &type, 1);
    return g_byte_array_append(message, (const guint8 *)text, strlen(text));
}

static json_t *new_event(const char *purpose, const char *key, const char *refusal)
{
    g_autofree char *fingerprint = ssh_key_fingerprint(key);
    return json_pack("{ss ss ss*}", "purpose", purpose, "key", fingerprint ?: "no key", "reason",
                     refusal);
}

static char *find_agent(const json_t *grant, const char *key)
{
    g_auto(GStrv) paths = json_dup_bytes_array(json_object_get(grant, "agents"));
    for (char **path = paths; *key && *path; path++) {
        g_auto(GStrv) held = ssh_agent_keys(*path, NULL);
        if (ssh_agent_find_key(held, key))
            return g_strdup(*path);
    }
    return NULL;
}

static gboolean is_commit(const char *text, gsize length)
{
    g_autoptr(GRegex) regex = g_regex_new(COMMIT_PATTERN, G_REGEX_RAW, 0, NULL);
    return g_regex_match_full(regex, text, (gssize)length, 0, 0, NULL, NULL);
}

static char *run_signer(const json_t *grant, const char *agent, const char *commit, gsize length)
{
    const char *key = json_member_string(grant, "sign");
    g_autofree char *parent = json_member_dup_bytes(grant, "folder");
    g_autofree char *folder = g_build_filename(parent, "signing-XXXXXX", NULL);
    if (!g_mkdtemp(folder))
        return NULL;
    g_autofree char *key_path = g_build_filename(folder, "key.pub", NULL);
    g_autofree char *commit_path = g_build_filename(folder, "commit", NULL);
    g_autofree char *signature_path = g_strconcat(commit_path, ".sig", NULL);
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "SSH_AUTH_SOCK", agent, TRUE);
    const char *argv[] = {"timeout", SIGNER_SECONDS, "ssh-keygen", "-Y",        "sign", "-n",
                          "git",     "-f",           key_path,     commit_path, NULL};
    g_autoptr(GError) error = NULL;
    char *signature = file_replace_volatile(key_path, key, strlen(key), &error) &&
                              file_replace_volatile(commit_path, commit, length, &error) &&
                              process_run(argv, (const char *const *)environment, NULL, &error)
                          ? file_read(signature_path, SIGNATURE_LIMIT, NULL, &error)
                          : NULL;
    if (error)
        g_message("cannot sign a commit: %s", error->message);
    folder_remove_tree(folder, NULL);
    return signature;
}

static GByteArray *sign_commit(const json_t *grant, const GByteArray *request, json_t **event)
{
    const char *key = json_member_string(grant, "sign");
    const char *text = (const char *)request->data + 1;
    g_autofree char *agent = NULL;
    g_autofree char *signature = NULL;
    const char *refusal = NULL;
    if (!*key)
        refusal = "signing is off; run 'vmctl key sign' on the host";
    else if (!is_commit(text, request->len - 1))
        refusal = "the host signs only commits; sign this on the host";
    else if (!(agent = find_agent(grant, key)))
        refusal = "the host's SSH agent does not hold the key; run 'vmctl key sign' there again";
    else if (!(signature = run_signer(grant, agent, text, request->len - 1)))
        refusal = "the host's SSH agent did not sign; see 'vmctl logs' there";
    *event = new_event("commit", key, refusal);
    return refusal ? new_message(KEY_AGENT_REFUSAL, refusal)
                   : new_message(KEY_AGENT_SIGNATURE, signature);
}

static GByteArray *list_forwarded(const json_t *grant)
{
    const char *key = json_member_string(grant, "forward");
    g_autofree char *agent = find_agent(grant, key);
    GByteArray *answer = new_message(KEY_AGENT_IDENTITIES, "");
    ssh_agent_put_number(answer, agent != NULL);
    if (agent) {
        g_autoptr(GBytes) blob = ssh_key_blob(key);
        g_autoptr(GBytes) note = g_bytes_new_static("vmctl", strlen("vmctl"));
        ssh_agent_put_string(answer, blob);
        ssh_agent_put_string(answer, note);
    }
    return answer;
}

static GByteArray *sign_with_forwarded(const json_t *grant, const GByteArray *request,
                                       json_t **event)
{
    const char *key = json_member_string(grant, "forward");
    g_autoptr(GBytes) granted = ssh_key_blob(key);
    g_autoptr(GBytes) asked = ssh_agent_take_string(request, &(gsize){1});
    gboolean is_granted = granted && asked && g_bytes_equal(granted, asked);
    g_autofree char *agent = is_granted ? find_agent(grant, key) : NULL;
    GByteArray *answer = agent ? ssh_agent_ask(agent, request, NULL) : NULL;
    gboolean is_signed = answer && answer->data[0] != KEY_AGENT_FAILURE;
    *event = new_event("forwarded request", is_granted ? key : "",
                       is_signed    ? NULL
                       : is_granted ? "the agent did not sign"
                                    : "that key is not forwarded");
    return answer ? answer : new_message(KEY_AGENT_FAILURE, "");
}

GByteArray *key_filter_answer(const json_t *grant, const GByteArray *request, json_t **event)
{
    switch (request->data[0]) {
    case KEY_AGENT_SIGN_COMMIT:
        return sign_commit(grant, request, event);
    case KEY_AGENT_REQUEST_IDENTITIES:
        return list_forwarded(grant);
    case KEY_AGENT_SIGN:
        return sign_with_forwarded(grant, request, event);
    default:
        return new_message(KEY_AGENT_FAILURE, "");
    }
}
