#include "gateway/configuration.h"

#include "gateway/layout.h"
#include "gateway/scoped-lock.h"

static GMutex lock;
static Config *installed;

Config *config_new(json_t *json, GError **error)
{
    Policy *policy = policy_new(json, error);
    if (!policy)
        return NULL;
    Config *config = g_atomic_rc_box_new0(Config);
    config->json = json_incref(json);
    config->policy = policy;
    config->secrets = secrets_new(json_object_get(json, "secrets"));
    return config;
}

Config *config_ref(Config *config)
{
    return g_atomic_rc_box_acquire(config);
}

static void clear_config(gpointer data)
{
    Config *config = data;
    secrets_free(config->secrets);
    policy_free(config->policy);
    json_decref(config->json);
}

void config_unref(Config *config)
{
    g_atomic_rc_box_release_full(config, clear_config);
}

void config_install(Config *config)
{
    SCOPED_LOCK(&lock);
    g_clear_pointer(&installed, config_unref);
    installed = config_ref(config);
}

Config *config_current(void)
{
    SCOPED_LOCK(&lock);
    return config_ref(installed);
}

gboolean config_opens(const Config *config, const char *host, guint16 port)
{
    return policy_opens(config->policy, host, port) || secrets_cover(config->secrets, host, port);
}

Denial *config_claim_denial(const Config *config, const Target *target, const char *claimed)
{
    if (g_str_equal(claimed, target->host) || g_str_equal(target->host, GATEWAY_HOST_NAME))
        return NULL;
    if (!g_hostname_is_ip_address(target->host))
        return denial_new(NULL, "the client asked it for another server, %s", claimed);

    /* An allowed address may go by any name but one that the gateway treats apart. */
    const Rule *rule =
        policy_decide(config->policy, &(Target){.host = claimed, .port = target->port});
    if ((rule && (rule->action != RULE_ALLOW || rule->after || rule->bytes.amount)) ||
        policy_judges_requests(config->policy, claimed, target->port) ||
        policy_is_registry(config->policy, claimed, target->port) ||
        secrets_cover(config->secrets, target->host, target->port))
        return denial_new(NULL, "%s may be reached only by its name, if at all", claimed);
    return NULL;
}
