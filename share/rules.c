#include "share/rules.h"

#include <fnmatch.h>

#define PATTERN_KINDS (SHARE_RULE_GUEST_ONLY + 1)

typedef struct {
    GStrv parts;
    gboolean is_anchored;
} Pattern;

struct ShareRules {
    json_t *list; /* [kind, subject, value] for each rule; the rest is an index of it */
    GArray *patterns[PATTERN_KINDS];
    GHashTable *tracked;          /* the files and the folders above them */
    GHashTable *approved;         /* path -> GPtrArray of IDs */
    GHashTable *approved_folders; /* the folders above approved files */
    GHashTable *git_files;
};

static void clear_pattern(gpointer pattern)
{
    g_strfreev(((Pattern *)pattern)->parts);
}

ShareRules *share_rules_new(void)
{
    ShareRules *rules = g_new0(ShareRules, 1);
    rules->list = json_array();
    for (int kind = 0; kind < PATTERN_KINDS; kind++) {
        rules->patterns[kind] = g_array_new(FALSE, FALSE, sizeof(Pattern));
        g_array_set_clear_func(rules->patterns[kind], clear_pattern);
    }
    rules->tracked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    rules->approved =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    rules->approved_folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    rules->git_files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return rules;
}

void share_rules_free(ShareRules *rules)
{
    if (!rules)
        return;
    json_decref(rules->list);
    for (int kind = 0; kind < PATTERN_KINDS; kind++)
        g_array_unref(rules->patterns[kind]);
    g_hash_table_unref(rules->tracked);
    g_hash_table_unref(rules->approved);
    g_hash_table_unref(rules->approved_folders);
    g_hash_table_unref(rules->git_files);
    g_free(rules);
}

/* Maps all the spellings that a case-insensitive file system takes for one name to one string. */
static char *fold_name(const char *name)
{
    if (g_str_is_ascii(name) || !g_utf8_validate(name, -1, NULL))
        return g_ascii_strdown(name, -1);
    g_autofree char *lower = g_utf8_casefold(name, -1);
    g_autofree char *decomposed = g_utf8_normalize(lower, -1, G_NORMALIZE_NFD);
    GString *folded = g_string_new(NULL);
    for (const char *next = decomposed; *next; next = g_utf8_next_char(next)) {
        gunichar character = g_utf8_get_char(next);
        if (!g_unichar_iszerowidth(character))
            g_string_append_unichar(folded, character);
    }
    return g_string_free(folded, FALSE);
}

static GStrv split_folded(const char *path)
{
    GStrv parts = g_strsplit(path, "/", -1);
    GStrv end = parts;
    for (GStrv next = parts; *next; next++) {
        g_autofree char *part = *next;
        if (*part && !g_str_equal(part, "."))
            *end++ = fold_name(part);
    }
    *end = NULL;
    return parts;
}

static gboolean is_anchored(const char *text)
{
    return *text == '/' || g_str_has_prefix(text, "./");
}

static Pattern parse_pattern(const char *text, const char *suffix)
{
    /* People write these out of habit from .gitignore; here they go without saying. */
    g_autofree char *bare = g_strdup(g_str_has_prefix(text, "**/") ? text + 3 : text);
    if (g_str_has_suffix(bare, "/**"))
        bare[strlen(bare) - 3] = '\0';
    g_autofree char *whole = g_strconcat(bare, suffix, NULL);
    return (Pattern){split_folded(whole), is_anchored(bare)};
}

static void add_pattern(GArray *patterns, const char *text, const char *suffix)
{
    Pattern pattern = parse_pattern(text, suffix);
    if (pattern.parts[0])
        g_array_append_val(patterns, pattern);
    else
        clear_pattern(&pattern);
}

char *share_rules_last_glob(const char *pattern)
{
    g_auto(GStrv) parts = parse_pattern(pattern, "").parts;
    return g_strdup(parts[0] ? parts[g_strv_length(parts) - 1] : "");
}

static void add_folders_above(GHashTable *set, const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        g_hash_table_add(set, g_strndup(path, slash - path));
}

static void add_approved(ShareRules *rules, const char *path, const char *id)
{
    GPtrArray *ids = g_hash_table_lookup(rules->approved, path);
    if (!ids) {
        ids = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(rules->approved, g_strdup(path), ids);
        add_folders_above(rules->approved_folders, path);
    }
    g_ptr_array_add(ids, g_strdup(id));
}

void share_rules_add(ShareRules *rules, ShareRuleKind kind, const char *subject, const char *value)
{
    json_array_append_new(rules->list,
                          json_pack("[ioo]", kind, json_bytes(subject), json_bytes(value)));
    switch (kind) {
    case SHARE_RULE_HIDE:
        /* An editor's backup holds the same secrets. */
        add_pattern(rules->patterns[kind], subject, "~");
        G_GNUC_FALLTHROUGH;
    case SHARE_RULE_PROTECT:
    case SHARE_RULE_UNPROTECT:
    case SHARE_RULE_GUEST_ONLY:
        add_pattern(rules->patterns[kind], subject, "");
        break;
    case SHARE_RULE_TRACKED:
        g_hash_table_add(rules->tracked, g_strdup(subject));
        add_folders_above(rules->tracked, subject);
        break;
    case SHARE_RULE_APPROVED:
        add_approved(rules, subject, value);
        break;
    case SHARE_RULE_GIT_FILE:
        g_hash_table_insert(rules->git_files, g_build_filename(subject, ".git", NULL),
                            g_strdup(value));
        break;
    }
}

static ShareRuleKind kind_of(const json_t *rule)
{
    return (ShareRuleKind)json_integer_value(json_array_get(rule, 0));
}

static void add_list(ShareRules *rules, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *rule = json_array_get(list, i);
        g_autofree char *subject = json_dup_bytes(json_array_get(rule, 1));
        g_autofree char *value = json_dup_bytes(json_array_get(rule, 2));
        if (subject && (value || kind_of(rule) < SHARE_RULE_APPROVED))
            share_rules_add(rules, kind_of(rule), subject, value);
    }
}

void share_rules_add_all(ShareRules *rules, const ShareRules *more)
{
    if (more)
        add_list(rules, more->list);
}

void share_rules_add_nested(ShareRules *rules, const ShareRules *inner, const char *path)
{
    g_autofree char *prefix = share_rules_literal(path);
    for (size_t i = 0; i < json_array_size(inner->list); i++) {
        const json_t *rule = json_array_get(inner->list, i);
        g_autofree char *pattern = json_dup_bytes(json_array_get(rule, 1));
        if ((kind_of(rule) == SHARE_RULE_PROTECT || kind_of(rule) == SHARE_RULE_HIDE) &&
            is_anchored(pattern)) {
            g_autofree char *whole = g_build_filename(prefix, pattern, NULL);
            share_rules_add(rules, kind_of(rule), whole, NULL);
        }
    }
}

json_t *share_rules_to_json(const ShareRules *rules)
{
    return rules ? json_copy(rules->list) : json_array();
}

ShareRules *share_rules_from_json(const json_t *list)
{
    ShareRules *rules = share_rules_new();
    add_list(rules, list);
    return rules;
}

char *share_rules_literal(const char *path)
{
    GString *pattern = g_string_new("/");
    for (const char *next = path; *next; next++) {
        if (strchr("*?[\\", *next))
            g_string_append_c(pattern, '\\');
        g_string_append_c(pattern, *next);
    }
    return g_string_free(pattern, FALSE);
}

typedef enum { MATCH_WHOLE, MATCH_BEGINNING } Match;

static gboolean matches_at(char *const *globs, char *const *parts, Match wanted)
{
    for (; *globs && *parts; globs++, parts++) {
        if (fnmatch(*globs, *parts, 0) != 0)
            return FALSE;
    }
    return wanted == MATCH_WHOLE ? !*globs : *globs != NULL;
}

static gboolean any_matches(const GArray *patterns, char *const *parts, Match wanted)
{
    for (guint i = 0; i < patterns->len; i++) {
        const Pattern *pattern = &g_array_index(patterns, Pattern, i);
        for (char *const *start = parts; *start; start++) {
            if (matches_at(pattern->parts, start, wanted))
                return TRUE;
            if (pattern->is_anchored)
                break;
        }
    }
    return FALSE;
}

SharePathClass share_rules_classify(const ShareRules *rules, const char *path)
{
    g_auto(GStrv) parts = split_folded(path);
    if (g_strv_contains((const char *const *)parts, ".git"))
        return SHARE_PATH_GIT;

    gboolean is_tracked = g_hash_table_contains(rules->tracked, path);
    if (!is_tracked && any_matches(rules->patterns[SHARE_RULE_HIDE], parts, MATCH_WHOLE))
        return SHARE_PATH_HIDDEN;
    gboolean is_guest_only =
        any_matches(rules->patterns[SHARE_RULE_GUEST_ONLY], parts, MATCH_WHOLE);
    if (is_guest_only && !is_tracked)
        return SHARE_PATH_GUEST_ONLY;
    if ((is_guest_only || any_matches(rules->patterns[SHARE_RULE_PROTECT], parts, MATCH_WHOLE)) &&
        !any_matches(rules->patterns[SHARE_RULE_UNPROTECT], parts, MATCH_WHOLE))
        return SHARE_PATH_PROTECTED;
    return SHARE_PATH_PLAIN;
}

gboolean share_rules_match(const ShareRules *rules, ShareRuleKind kind, const char *path)
{
    g_assert(kind < PATTERN_KINDS);
    g_auto(GStrv) parts = split_folded(path);
    return any_matches(rules->patterns[kind], parts, MATCH_WHOLE);
}

gboolean share_rules_lead_to(const ShareRules *rules, ShareRuleKind kind, const char *path)
{
    if (kind == SHARE_RULE_APPROVED)
        return g_hash_table_contains(rules->approved_folders, path);
    g_assert(kind < PATTERN_KINDS);
    g_auto(GStrv) parts = split_folded(path);
    return any_matches(rules->patterns[kind], parts, MATCH_BEGINNING);
}

GStrv share_rules_beneath(const ShareRules *rules, ShareRuleKind kind, const char *path)
{
    g_autoptr(GStrvBuilder) rests = g_strv_builder_new();
    g_auto(GStrv) parts = split_folded(path);
    const GArray *patterns = rules->patterns[kind];
    gboolean is_covered = any_matches(patterns, parts, MATCH_WHOLE);
    if (is_covered)
        g_strv_builder_add(rests, "");
    for (guint i = 0; !is_covered && i < patterns->len; i++) {
        const Pattern *pattern = &g_array_index(patterns, Pattern, i);
        for (GStrv start = parts; *start && (start == parts || !pattern->is_anchored); start++) {
            if (!matches_at(pattern->parts, start, MATCH_BEGINNING))
                continue;
            g_autofree char *rest = g_strjoinv("/", pattern->parts + g_strv_length(start));
            g_strv_builder_add(rests, rest);
        }
    }
    return g_strv_builder_end(rests);
}

const GPtrArray *share_rules_approved(const ShareRules *rules, const char *path)
{
    return g_hash_table_lookup(rules->approved, path);
}

GHashTable *share_rules_git_files(const ShareRules *rules)
{
    return rules->git_files;
}

static json_t *rules_that_show(const ShareRules *rules)
{
    json_t *showing = json_array();
    for (size_t i = 0; i < json_array_size(rules->list); i++) {
        json_t *rule = json_array_get(rules->list, i);
        ShareRuleKind kind = kind_of(rule);
        if (kind >= SHARE_RULE_HIDE && kind != SHARE_RULE_APPROVED)
            json_array_append(showing, rule);
    }
    return showing;
}

gboolean share_rules_show_same(const ShareRules *one, const ShareRules *other)
{
    json_auto_t *first = rules_that_show(one);
    json_auto_t *second = rules_that_show(other);
    return json_equal(first, second);
}
