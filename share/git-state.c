#include "share/git-state.h"

#include "common/files.h"
#include "share/git-run.h"
#include "wire/git-sync.h"

#include <stdlib.h>

#define STATE_FORMAT 1
#define NAME_LIMIT 1024
#define REPORT_ENTRY_LIMIT 300000

typedef struct {
    const char *name;
    gsize offset;
} Member;

static const Member state_members[] = {
    {"folder", offsetof(GitState, folder)},     {"base", offsetof(GitState, base)},
    {"files", offsetof(GitState, files)},       {"own", offsetof(GitState, own)},
    {"made", offsetof(GitState, made)},         {"waiting", offsetof(GitState, waiting)},
    {"stranded", offsetof(GitState, stranded)}, {"reasons", offsetof(GitState, reasons)},
    {"refused", offsetof(GitState, refused)},   {NULL, 0}};

static const Member report_members[] = {{"folder", offsetof(GitReport, folder)},
                                        {"moved", offsetof(GitReport, moved)},
                                        {"stashed", offsetof(GitReport, stashed)},
                                        {"ref", offsetof(GitReport, refs)},
                                        {"busy", offsetof(GitReport, busy)},
                                        {"unindexed", offsetof(GitReport, unindexed)},
                                        {NULL, 0}};

#define TABLE_AT(owner, member) G_STRUCT_MEMBER(GitTable *, owner, (member)->offset)

GitTable *git_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

void git_table_set(GitTable *table, const char *key, const char *value)
{
    if (value)
        g_hash_table_insert(table, g_strdup(key), g_strdup(value));
    else
        g_hash_table_remove(table, key);
}

static gboolean add_key(gpointer key, gpointer value, gpointer builder)
{
    g_strv_builder_add(builder, key);
    return FALSE;
}

GStrv git_table_keys(GitTable *first, ...)
{
    g_autoptr(GTree) sorted = g_tree_new((GCompareFunc)strcmp);
    va_list tables;
    va_start(tables, first);
    for (GitTable *table = first; table; table = va_arg(tables, GitTable *)) {
        GHashTableIter iter;
        gpointer key;
        for (g_hash_table_iter_init(&iter, table); g_hash_table_iter_next(&iter, &key, NULL);)
            g_tree_insert(sorted, key, NULL);
    }
    va_end(tables);
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    g_tree_foreach(sorted, add_key, keys);
    return g_strv_builder_end(keys);
}

const char *git_table_resolve(GitTable *refs, const char *value)
{
    const char *id = git_sync_is_symbolic(value) ? git_table_get(refs, value) : value;
    return git_sync_is_symbolic(id) ? NULL : id;
}

/* A ref's name need not be UTF-8, so both sides of an entry are stored escaped. */
static void table_from_json(GitTable *table, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (json_is_string(value))
            g_hash_table_insert(table, g_strcompress(key), g_strcompress(json_string_value(value)));
    }
}

static void add_to_json(gpointer key, gpointer value, gpointer object)
{
    g_autofree char *escaped_key = g_strescape(key, NULL);
    g_autofree char *escaped_value = g_strescape(value, NULL);
    json_object_set_new(object, escaped_key, json_string(escaped_value));
}

GitState *git_state_open(const char *state_folder, const GitMirror *mirror, gboolean to_change,
                         GError **error)
{
    g_autoptr(GitState) state = g_new0(GitState, 1);
    state->lock = -1;
    for (const Member *member = state_members; member->name; member++)
        TABLE_AT(state, member) = git_table_new();
    if (!state_folder)
        return g_steal_pointer(&state);

    g_autofree char *lock = g_strdup_printf("%s/%s.lock", state_folder, mirror->id);
    state->path = g_strdup_printf("%s/%s.json", state_folder, mirror->id);
    if (to_change &&
        (!folder_make(state_folder, error) || (state->lock = file_lock(lock, TRUE, error)) < 0))
        return NULL;
    if (!g_file_test(state->path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&state);
    json_auto_t *stored = json_file_load(state->path, STATE_FORMAT, error);
    if (!stored)
        return NULL;
    for (const Member *member = state_members; member->name; member++)
        table_from_json(TABLE_AT(state, member), json_object_get(stored, member->name));
    return g_steal_pointer(&state);
}

gboolean git_state_save(GitState *state, GError **error)
{
    if (!state->path)
        return TRUE;
    json_auto_t *stored = json_object();
    for (const Member *member = state_members; member->name; member++) {
        json_t *object = json_object();
        g_hash_table_foreach(TABLE_AT(state, member), add_to_json, object);
        json_object_set_new(stored, member->name, object);
    }
    return json_file_save(state->path, stored, STATE_FORMAT, error);
}

void git_state_close(GitState *state)
{
    for (const Member *member = state_members; member->name; member++)
        g_hash_table_unref(TABLE_AT(state, member));
    fd_clear(&state->lock);
    g_free(state->path);
    g_free(state);
}

gboolean git_is_object_id(const char *text)
{
    gsize digits = text ? strspn(text, "0123456789abcdef") : 0;
    /* To "git update-ref", an ID of zeros is an order to delete. */
    return (digits == 40 || digits == 64) && !text[digits] && strspn(text, "0") < digits;
}

/* The rules of git-check-ref-format(1). */
static gboolean is_well_formed(const char *name)
{
    static const char *const forbidden[] = {"..", "//", "/.", "@{", ".lock/"};
    for (gsize i = 0; i < G_N_ELEMENTS(forbidden); i++) {
        if (strstr(name, forbidden[i]))
            return FALSE;
    }
    for (const char *at = name; *at; at++) {
        if ((guchar)*at <= ' ' || strchr("~^:?*[\\\177", *at))
            return FALSE;
    }
    return !g_str_has_suffix(name, "/") && !g_str_has_suffix(name, ".") &&
           !g_str_has_suffix(name, ".lock");
}

static gboolean is_crossing_ref(const char *name)
{
    return (g_str_has_prefix(name, "refs/heads/") || g_str_has_prefix(name, "refs/tags/") ||
            g_str_has_prefix(name, "refs/remotes/")) &&
           is_well_formed(name);
}

static gboolean is_sound_entry(const char *key, const char *value)
{
    if (git_sync_is_symbolic(key))
        return is_crossing_ref(key) && (git_is_object_id(value) || is_crossing_ref(value));
    return (g_str_equal(key, "./HEAD") ||
            (g_str_has_prefix(key, "worktrees/") && g_str_has_suffix(key, "/HEAD") &&
             is_well_formed(key))) &&
           (git_is_object_id(value) || is_crossing_ref(value));
}

static void take_line(GitReport *report, const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 4);
    for (const Member *member = report_members; g_strv_length(words) == 3 && member->name;
         member++) {
        GitTable *table = TABLE_AT(report, member);
        if (g_str_equal(words[0], member->name) && !g_hash_table_contains(table, words[1]) &&
            (table != report->refs || is_sound_entry(words[1], words[2])))
            git_table_set(table, words[1], words[2]);
    }
}

GitReport *git_report_parse(const char *text)
{
    GitReport *report = g_new(GitReport, 1);
    for (const Member *member = report_members; member->name; member++)
        TABLE_AT(report, member) = git_table_new();
    const char *end;
    for (int i = 0; i < REPORT_ENTRY_LIMIT && (end = strchr(text, '\n')); i++, text = end + 1) {
        g_autofree char *line = end - text <= NAME_LIMIT ? g_strndup(text, end - text) : NULL;
        if (line)
            take_line(report, line);
    }
    return report;
}

void git_report_free(GitReport *report)
{
    for (const Member *member = report_members; member->name; member++)
        g_hash_table_unref(TABLE_AT(report, member));
    g_free(report);
}

gboolean git_read_host(const GitMirror *mirror, const char *private_prefix, GitTable *refs,
                       GitTable *private_refs, GError **error)
{
    /* HEADs come before branches, because git makes a branch before it switches to it. */
    for (guint i = 0; i < mirror->trees->len; i++) {
        const GitTree *tree = mirror->trees->pdata[i];
        g_autofree char *head = git_repo_head(tree->repo, error);
        if (!head)
            return FALSE;
        if (is_sound_entry(tree->head_key, head))
            git_table_set(refs, tree->head_key, head);
    }
    g_auto(GStrv) lines = git_lines(
        mirror->first->repo,
        GIT_ARGS("for-each-ref",
                 "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)",
                 "refs/heads/", "refs/tags/", "refs/remotes/", private_prefix),
        NULL, error);
    for (char **line = lines; line && *line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, " ", 2);
        if (g_str_has_prefix(*line, private_prefix))
            git_table_set(private_refs, words[0], words[1]);
        else if (strlen(*line) < NAME_LIMIT - strlen("moved ") &&
                 is_sound_entry(words[0], words[1]))
            git_table_set(refs, words[0], words[1]);
    }
    return lines != NULL;
}
