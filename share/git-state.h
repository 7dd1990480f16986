/* What the host remembers about one mirror, and what each side holds now. Keys and values are
 * those of wire/git-sync.h, except that a missing entry stands for "-". */
#pragma once

#include "share/git-layout.h"

/* From strings to strings, both owned. */
typedef GHashTable GitTable;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitTable, g_hash_table_unref)

GitTable *git_table_new(void);

static inline const char *git_table_get(GitTable *table, const char *key)
{
    return g_hash_table_lookup(table, key);
}

/* Copies both. A NULL @value removes the entry. */
void git_table_set(GitTable *table, const char *key, const char *value);

/* The keys of all the tables up to NULL, each once, sorted. */
GStrv git_table_keys(GitTable *first, ...) G_GNUC_NULL_TERMINATED;

/* The object that @value is, or that it names in @refs. Borrowed; NULL if there is none. */
const char *git_table_resolve(GitTable *refs, const char *value);

static inline gboolean git_same(const char *one, const char *other)
{
    return g_strcmp0(one, other) == 0;
}

typedef struct {
    GitTable *folder;   /* "generation" and "stashes", as the guest last had them */
    GitTable *base;     /* each key's value when both sides last agreed on it */
    GitTable *files;    /* a digest of each file that the guest was sent */
    GitTable *own;      /* the commits that came from this guest: "new" until they are reviewed */
    GitTable *made;     /* the branches that it created */
    GitTable *waiting;  /* the guest's value, or "-", of each key that waits for review */
    GitTable *stranded; /* the same for each key whose commits are only in the guest */
    GitTable *reasons;  /* why a key is in either of those, or the guest has not followed */
    GitTable *refused;  /* why an object failed its check, so that it is not fetched again */
    char *path;
    int lock;
} GitState;

/* If @to_change, waits until no other process has this mirror's state open. With a NULL
 * @state_folder the state is empty and is never saved. */
GitState *git_state_open(const char *state_folder, const GitMirror *mirror, gboolean to_change,
                         GError **error);
gboolean git_state_save(GitState *state, GError **error);
void git_state_close(GitState *state);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitState, git_state_close)

/* The guest's answer to a call of git-sync. */
typedef struct {
    GitTable *folder, *moved, *stashed, *refs, *busy, *unindexed;
} GitReport;

#define GIT_REPORT_LIMIT (32 << 20)

/* Skips every line that is malformed or about a ref that never crosses. */
GitReport *git_report_parse(const char *text);
void git_report_free(GitReport *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitReport, git_report_free)

gboolean git_is_object_id(const char *text);

/* Adds the host's refs and HEADs to @refs, and those beneath @private_prefix to @private_refs. */
gboolean git_read_host(const GitMirror *mirror, const char *private_prefix, GitTable *refs,
                       GitTable *private_refs, GError **error);
