/* What a guest may see and change in a share, judged by path alone.
 *
 * Paths are relative to the share, and "" is its top. A pattern is one or more components with
 * shell globs. It matches at any depth unless it starts with a slash, covers everything beneath
 * what it matches, and ignores case, because the host's file system may. */
#pragma once

#include "common/json.h"

typedef struct ShareRules ShareRules;

typedef enum {
    SHARE_RULE_PROTECT,    /* subject: a pattern */
    SHARE_RULE_UNPROTECT,  /* subject: a pattern, which wins over SHARE_RULE_PROTECT */
    SHARE_RULE_HIDE,       /* subject: a pattern */
    SHARE_RULE_GUEST_ONLY, /* subject: a pattern */
    SHARE_RULE_TRACKED,    /* subject: a file that stays visible though a pattern would hide it */
    SHARE_RULE_APPROVED,   /* subject: a protected file; value: a git blob ID that it may hold */
    SHARE_RULE_GIT_FILE,   /* subject: a folder; value: the text of its read-only .git file */
} ShareRuleKind;

/* For the last three the guest sees what it put at the path itself, never what the host has. */
typedef enum {
    SHARE_PATH_PLAIN,
    SHARE_PATH_PROTECTED,
    SHARE_PATH_HIDDEN,
    SHARE_PATH_GUEST_ONLY,
    SHARE_PATH_GIT,
} SharePathClass;

ShareRules *share_rules_new(void);
void share_rules_free(ShareRules *rules);

/* Copies both strings. @value is NULL for kinds that take none. */
void share_rules_add(ShareRules *rules, ShareRuleKind kind, const char *subject, const char *value);

/* Adds every rule of @more, which may be NULL. */
void share_rules_add_all(ShareRules *rules, const ShareRules *more);

/* Adds what @inner, the rules of a share at @path in this one, protects and hides. */
void share_rules_add_nested(ShareRules *rules, const ShareRules *inner, const char *path);

/* The glob that the last component of a match has to fit. The caller owns it. */
char *share_rules_last_glob(const char *pattern);

/* The pattern that matches @path and no other. The caller owns it. */
char *share_rules_literal(const char *path);

/* The caller owns the results. NULL stands for no rules. */
json_t *share_rules_to_json(const ShareRules *rules);
ShareRules *share_rules_from_json(const json_t *list);

SharePathClass share_rules_classify(const ShareRules *rules, const char *path);

static inline gboolean share_path_is_private(SharePathClass class)
{
    return class >= SHARE_PATH_HIDDEN;
}

/* Whether a pattern of @kind covers @path. */
gboolean share_rules_match(const ShareRules *rules, ShareRuleKind kind, const char *path);

/* Whether @path ends in the first components of a longer pattern of @kind, or, for
 * SHARE_RULE_APPROVED, is a folder above an approved file. */
gboolean share_rules_lead_to(const ShareRules *rules, ShareRuleKind kind, const char *path);

/* What patterns of @kind cover beneath @path, as patterns relative to it; "" if one covers all of
 * it. The caller owns them. */
GStrv share_rules_beneath(const ShareRules *rules, ShareRuleKind kind, const char *path);

/* The blob IDs approved for @path, borrowed; NULL if there are none. */
const GPtrArray *share_rules_approved(const ShareRules *rules, const char *path);

/* The paths of the .git files, mapped to their text. Borrowed. */
GHashTable *share_rules_git_files(const ShareRules *rules);

/* Whether both show a guest the same files. */
gboolean share_rules_show_same(const ShareRules *one, const ShareRules *other);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ShareRules, share_rules_free)
