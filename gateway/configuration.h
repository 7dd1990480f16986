/* The gateway's configuration (see gateway.h), parsed. A Config never changes: a new one replaces
 * it, and threads keep a reference to the one that they began with. */
#pragma once

#include "common/json.h"
#include "gateway/policy.h"
#include "gateway/secrets.h"

typedef struct {
    json_t *json;
    Policy *policy;
    Secrets *secrets;
} Config;

Config *config_new(json_t *json, GError **error);
Config *config_ref(Config *config);
void config_unref(Config *config);

void config_install(Config *config);

/* A new reference to the one installed last. */
Config *config_current(void);

/* Whether connections to this endpoint are read as HTTP instead of being passed through. */
gboolean config_opens(const Config *config, const char *host, guint16 port);

/* NULL if the guest, connected to @target, may name @claimed as its server in TLS or HTTP. */
Denial *config_claim_denial(const Config *config, const Target *target, const char *claimed);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_unref)
