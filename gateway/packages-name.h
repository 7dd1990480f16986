/* Package names, versions and times, and the approvals that are written with them. */
#pragma once

#include "common/error.h"

typedef enum {
    ECOSYSTEM_NPM,
    ECOSYSTEM_PYPI,
} Ecosystem;

#define ECOSYSTEM_COUNT 2

/* "npm" or "pypi". Parsing takes any letter case, and NULL. */
const char *ecosystem_name(Ecosystem ecosystem);
gboolean ecosystem_parse(const char *name, Ecosystem *ecosystem);

/* The spelling that the registry goes by, or NULL if no package can have that name. A valid name
 * or version is safe in a URL's path, in JSON and on a terminal. The caller frees the result. */
char *package_name_canonical(Ecosystem ecosystem, const char *name);
gboolean package_version_is_valid(const char *version);

/* Orders by Semantic Versioning for npm and by PEP 440 for PyPI; builds are not told apart. */
int package_version_compare(Ecosystem ecosystem, const char *a, const char *b);

/* Checks an entry of packages.allow and returns it as it is stored:
 * [npm:|pypi:]NAME[@VERSION], @SCOPE, or a registry's URL. */
char *package_approval_canonical(const char *text, GError **error);

/* Whether the stored approval @text names this package. If so *@version, which points into @text,
 * is the one version that it covers, or NULL for all. */
gboolean package_approval_covers(const char *text, const char *registry, Ecosystem ecosystem,
                                 const char *name, const char **version);

/* Checks for the settings table: packages.allow and packages.scripts. */
gboolean package_check_approval(const char *text, GError **error);
gboolean package_check_script_approval(const char *text, GError **error);

/* 0 unless @text, which may be NULL, is a time in ISO 8601. */
gint64 package_parse_time(const char *text);
