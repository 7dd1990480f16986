/* Whether the worktree has changed is read off its inodes' change times. The guest cannot set
 * those, and a deletion or a rename shows in the folder's. */
#include "core/network-private.h"

#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

#define VALID_MINUTES 15

typedef struct {
    gint64 call;
    char *command;
    gint64 passed; /* real time */
    GStrv folders;
    GStrv skipped; /* names of folders */
    char *objection;
} Check;

static GHashTable *passes; /* when each rule's command last passed, by its text */

static gboolean is_command(const char *text, const Command *command)
{
    const char *const *argv = (const char *const *)command->argv;
    g_auto(GStrv) words = NULL;
    if (g_strv_length(command->argv) == 3 && g_str_equal(argv[1], "-c") &&
        (g_str_equal(argv[0], "sh") || g_str_equal(argv[0], "bash")) && g_str_equal(argv[2], text))
        return TRUE;
    return g_shell_parse_argv(text, NULL, &words, NULL) &&
           g_strv_equal((const char *const *)words, argv);
}

/* In a folder below, the same words would test only a part. */
static gboolean is_at_top(const Vm *vm, const Command *command)
{
    gsize i;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), i, share) {
        g_autofree char *path = json_member_dup_bytes(share, "guest_path");
        if (g_strcmp0(path, command->cwd) == 0)
            return !json_member_bool(share, "read_only");
    }
    return i == 0;
}

void network_after_note(const Vm *vm, const Policy *policy, const Command *command)
{
    const GPtrArray *rules = policy_rules(policy);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        if (!rule->after || !is_command(rule->after, command) || !is_at_top(vm, command))
            continue;
        if (!passes)
            passes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        gint64 passed = command->status == 0 ? g_get_real_time() : 0;
        g_hash_table_replace(passes, g_strdup(rule->after), g_memdup2(&passed, sizeof passed));
    }
}

static gboolean is_skipped(const Check *check, const FTSENT *entry)
{
    gboolean is_folder = entry->fts_info == FTS_D || entry->fts_info == FTS_DP;
    return entry->fts_level > FTS_ROOTLEVEL &&
           (g_str_equal(entry->fts_name, ".git") ||
            (is_folder && g_strv_contains((const char *const *)check->skipped, entry->fts_name)));
}

/* What cannot be examined counts as changed. */
static gboolean has_changed(const Check *check)
{
    if (!*check->folders)
        return FALSE;
    FTS *walk = fts_open(check->folders, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return TRUE;
    FTSENT *entry;
    while ((entry = fts_read(walk))) {
        const struct timespec *time = &entry->fts_statp->st_ctim;
        if (is_skipped(check, entry))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_NS || entry->fts_info == FTS_ERR ||
                 time->tv_sec * G_USEC_PER_SEC + time->tv_nsec / 1000 > check->passed)
            break;
    }
    gboolean is_changed = entry || errno;
    fts_close(walk);
    return is_changed;
}

static gboolean reply(gpointer data)
{
    Check *check = data;
    part_network_reply(check->call, check->objection ? json_string(check->objection) : json_true());
    g_free(check->command);
    g_strfreev(check->folders);
    g_strfreev(check->skipped);
    g_free(check->objection);
    g_free(check);
    return G_SOURCE_REMOVE;
}

static void examine(gpointer data, gpointer unused)
{
    Check *check = data;
    if (has_changed(check))
        check->objection =
            g_strdup_printf("the worktree has changed since '%s' passed", check->command);
    g_idle_add(reply, check);
}

static GStrv writable_folders(const Vm *vm)
{
    g_autoptr(GStrvBuilder) folders = g_strv_builder_new();
    gsize i;
    json_t *share;
    json_array_foreach (json_object_get(vm->record, "shares"), i, share) {
        g_autofree char *path = json_member_dup_bytes(share, "path");
        if (path && !json_member_bool(share, "read_only") && g_file_test(path, G_FILE_TEST_IS_DIR))
            g_strv_builder_add(folders, path);
    }
    return g_strv_builder_end(folders);
}

void network_after_check(Supervisor *supervisor, const json_t *fields)
{
    static GThreadPool *examiner;
    Check *check = g_new0(Check, 1);
    check->call = json_member_int(fields, "id");
    check->command = g_strdup(json_member_string(fields, "command") ?: "");
    const gint64 *passed = passes ? g_hash_table_lookup(passes, check->command) : NULL;
    if (!passed || g_get_real_time() - *passed > VALID_MINUTES * G_TIME_SPAN_MINUTE) {
        check->objection = g_strdup_printf("'%s' has not passed in the last %d minutes",
                                           check->command, VALID_MINUTES);
        reply(check);
        return;
    }
    check->passed = *passed;
    check->folders = writable_folders(supervisor_vm(supervisor));
    check->skipped = settings_list(supervisor_settings(supervisor), "share.guest-only");
    if (!examiner)
        examiner = g_thread_pool_new(examine, NULL, 1, FALSE, NULL);
    g_thread_pool_push(examiner, check, NULL);
}
