/* What a request to a registry's host asks for, told from its method and path alone. */
#pragma once

#include "common/json.h"
#include "gateway/http.h"
#include "gateway/packages-name.h"

typedef enum {
    ROUTE_OTHER,         /* no part of a download protocol */
    ROUTE_PLAIN,         /* a download with nothing to judge: apt's files, npm's signing keys */
    ROUTE_AUDIT,         /* npm's question about known vulnerabilities */
    ROUTE_METADATA,      /* the list of a package's releases */
    ROUTE_VERSION,       /* npm's description of one version, named by number or by tag */
    ROUTE_FILE,          /* a release */
    ROUTE_FILE_METADATA, /* the description that PEP 658 puts beside one */
} RouteKind;

/* A package in a registry. */
typedef struct {
    const char *registry; /* its URL, borrowed from the configuration */
    Ecosystem ecosystem;
    char *name;    /* canonical */
    char *version; /* as far as the path tells; may be NULL */
} Source;

typedef struct {
    RouteKind kind;
    char *path;      /* decoded, without the query, and of the release for ROUTE_FILE_METADATA */
    GArray *sources; /* of Source; a file's name may leave several possible */
    gboolean is_in_registry; /* the path lies beneath a registry's URL */
} Route;

/* @registries is the member of that name in the gateway's configuration. */
Route *route_new(const json_t *registries, const HttpRequest *request);
void route_free(Route *route);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Route, route_free)

/* The URL of @source's metadata. The caller frees it. */
char *source_metadata_url(const Source *source);

/* Where the path starts in the absolute @url. */
const char *url_path(const char *url);

/* The version in the name of one of @project's files, or NULL. The caller frees it. */
char *pypi_file_version(const char *project, const char *file);
