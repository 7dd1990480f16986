/* The package registries that the host uses, and how a guest comes to use the same ones. */
#pragma once

#include "common/json.h"

typedef struct {
    const char *kind; /* "npm", "pypi" (an index), "pypi-files" or "apt" */
    char *url;        /* as the guest writes it: with a final slash, and no user name or password */
    char *host;       /* from host_canonical(); the host's loopback is GATEWAY_HOST_NAME */
    guint16 port;
    char *scope;    /* "@name" for an npm registry that serves one scope; else NULL */
    char *userinfo; /* what the host's URL has before its "@", still escaped; or NULL */
} Registry;

typedef struct {
    GPtrArray *list;     /* of Registry */
    json_t *environment; /* the variables for the guest's commands, by name */
    GString *npmrc;      /* the guest's global npmrc */
    json_t *proxy;       /* a gateway configuration's "proxy" */
} Registries;

/* Reads the host's files and variables, and runs nothing. What is not an HTTP or HTTPS address is
 * passed over. */
Registries *registries_load(void);
void registries_free(Registries *registries);

/* [{"kind", "url", "host", "port", and perhaps "scope"}], owned by the caller. */
json_t *registries_to_json(const Registries *registries);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Registries, registries_free)
