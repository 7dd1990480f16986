/* vmctl-gateway: the only way out of a guest's network namespace. gateway.c starts it in a jail.
 *
 * The main thread answers DNS, accepts connections and hears from the supervisor. Each connection
 * then has a thread, whose code simply blocks (connection.c). */
#include "common/json.h"
#include "gateway/authority.h"
#include "gateway/confine.h"
#include "gateway/connection.h"
#include "gateway/control.h"
#include "gateway/dns.h"
#include "gateway/flow.h"
#include "gateway/layout.h"
#include "gateway/packages-survey.h"
#include "gateway/quota.h"
#include "gateway/stand-in.h"

#include <stdlib.h>

static G_NORETURN void fail(const GError *error)
{
    g_printerr("vmctl-gateway: %s\n", error->message);
    _Exit(1);
}

/* After a restart the guest still uses the addresses that it was given before. */
static void restore_stand_ins(const Config *config)
{
    const GPtrArray *rules = policy_rules(config->policy);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        if (rule->host_kind == RULE_HOST_NAME)
            stand_in_for_name(rule->name);
    }
}

static void begin_serving(const json_t *stored_authority)
{
    g_autoptr(GError) error = NULL;
    json_t *made = NULL;
    if (!authority_load(stored_authority) && !(made = authority_create(&error)))
        fail(error);
    dns_listen(GATEWAY_FD_DNS);
    connection_listen(GATEWAY_FD_TCP);
    control_emit("ready", json_pack("{so*}", "authority", made));
}

static void on_message(json_t *message)
{
    if (json_object_get(message, "survey")) {
        packages_survey_start(json_object_get(message, "survey"));
        return;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Config) config = config_new(json_object_get(message, "config"), &error);
    if (!config)
        fail(error);
    restore_stand_ins(config);
    config_install(config);
    flow_review_all();

    /* Only the first message has this member. */
    json_t *authority = json_object_get(message, "authority");
    if (authority)
        begin_serving(authority);
    else
        control_emit("configured", json_object());
}

int main(void)
{
    g_autoptr(GError) error = NULL;
    if (!quota_open(GATEWAY_FD_QUOTAS, &error) || !confine(&error))
        fail(error);
    control_start(GATEWAY_FD_CONTROL, on_message);
    for (;;)
        g_main_context_iteration(NULL, TRUE);
}
