#include "gateway/flow.h"

#include "gateway/control.h"
#include "gateway/quota.h"
#include "gateway/report.h"
#include "gateway/scoped-lock.h"

#define ASK_TIMEOUT_MS (5 * 60 * 1000)
#define AFTER_TIMEOUT_MS 60000
#define IDLE_CHECK_SECONDS 2
#define MAX_REVIEW_DELAY_MS 60000 /* timers stand still while the host sleeps */

struct Flow {
    GList node;
    const Target *target;
    FlowKind kind;
    int guest_fd;

    /* Under the lock. */
    Config *config;
    GPtrArray *conditions; /* of config's rules */
    gboolean is_approved;  /* the user has agreed to it */
    gboolean is_over;
    int server_fd;
    Peer peer;
};

static GMutex lock;
static GQueue flows = G_QUEUE_INIT;
static gboolean is_busy; /* as the supervisor knows it */

static void adopt_current_config(Flow *flow)
{
    g_clear_pointer(&flow->conditions, g_ptr_array_unref);
    g_clear_pointer(&flow->config, config_unref);
    flow->config = config_current();
    flow->conditions = policy_conditions(flow->config->policy, flow->target);
}

static Denial *limit_denial(const Rule *rule)
{
    return denial_new(NULL, "the limit of the rule '%s' is used up", rule->text);
}

static Denial *ask_user(const Flow *flow, const Rule *rule)
{
    json_t *question = report_fields(flow->target);
    json_object_set_new(question, "rule", json_string(rule->text));
    json_auto_t *answer = control_call("ask", question, flow->guest_fd, ASK_TIMEOUT_MS);
    if (json_is_true(answer))
        return NULL;
    if (json_is_string(answer))
        return denial_new(NULL, "%s", json_string_value(answer));
    if (json_is_false(answer))
        return denial_new(NULL, "the user said no");
    return denial_new(NULL, "the rule 'ask %s' held it, and 'vmctl net answer' was not run in time",
                      rule->text);
}

static Denial *check_after(const Rule *rule)
{
    json_auto_t *answer =
        control_call("after", json_pack("{ss}", "command", rule->after), -1, AFTER_TIMEOUT_MS);
    if (json_is_true(answer))
        return NULL;
    return denial_new(g_strconcat("vmctl exec -- ", rule->after, NULL), "%s",
                      json_is_string(answer) ? json_string_value(answer)
                                             : "its condition could not be checked");
}

static Denial *check_conditions(const Policy *policy, const Target *target)
{
    g_autoptr(GPtrArray) rules = policy_conditions(policy, target);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        Denial *denial = rule->after ? check_after(rule) : NULL;
        if (denial)
            return denial;
        if ((rule->bytes.amount && !quota_take(rule, &rule->bytes, 0)) ||
            (rule->requests.amount && !quota_take(rule, &rule->requests, 1)))
            return limit_denial(rule);
    }
    return NULL;
}

static Denial *judge_again(const Flow *flow)
{
    const Policy *policy = flow->config->policy;
    const Target *target = flow->target;
    const Rule *rule = policy_decide(policy, target);
    if (!rule || rule->action == RULE_DENY)
        return policy_denial(policy, target);
    if ((rule->action == RULE_ASK && !flow->is_approved) ||
        (flow->kind == FLOW_PASSED_THROUGH &&
         config_opens(flow->config, target->host, target->port)))
        return denial_new(NULL, "its rules changed while it was open; connect again");
    if (!flow->peer.is_known)
        return NULL;
    return policy_address_denial(policy, target, &flow->peer.address, flow->peer.class);
}

static gboolean report_if_idle(gpointer unused)
{
    SCOPED_LOCK(&lock);
    is_busy = flows.length > 0;
    if (!is_busy)
        control_emit("idle", json_object());
    return is_busy;
}

/* Under the lock. */
static void report_busy(void)
{
    if (is_busy)
        return;
    is_busy = TRUE;
    control_emit("busy", json_object());
    g_timeout_add_seconds(IDLE_CHECK_SECONDS, report_if_idle, NULL);
}

static Denial *admit(Flow *flow, const Policy *policy)
{
    const Rule *rule = policy_decide(policy, flow->target);
    if (!rule || rule->action == RULE_DENY)
        return policy_denial(policy, flow->target) ?: denial_new(NULL, "its rules have changed");
    Denial *denial = rule->action == RULE_ASK ? ask_user(flow, rule) : NULL;
    if (denial || (denial = check_conditions(policy, flow->target)))
        return denial;

    /* The rules may have changed while the user was thinking. */
    SCOPED_LOCK(&lock);
    flow->is_approved = rule->action == RULE_ASK;
    adopt_current_config(flow);
    g_queue_push_tail_link(&flows, &flow->node);
    report_busy();
    return judge_again(flow);
}

Flow *flow_open(const Target *target, FlowKind kind, int guest_fd, Denial **denial)
{
    g_autoptr(Flow) flow = g_new(Flow, 1);
    *flow = (Flow){
        .node.data = flow, .target = target, .kind = kind, .guest_fd = guest_fd, .server_fd = -1};
    g_autoptr(Config) config = config_current();
    *denial = admit(flow, config->policy);
    return *denial ? NULL : g_steal_pointer(&flow);
}

void flow_free(Flow *flow)
{
    SCOPED_LOCK(&lock);
    if (flow->config) {
        g_queue_unlink(&flows, &flow->node);
        g_ptr_array_unref(flow->conditions);
        config_unref(flow->config);
    }
    g_free(flow);
}

const Target *flow_target(const Flow *flow)
{
    return flow->target;
}

int flow_guest_fd(const Flow *flow)
{
    return flow->guest_fd;
}

/* Under the lock. Takes over @denial, which may be NULL. */
static void end_if_denied(Flow *flow, Denial *denial)
{
    if (!denial)
        return;
    flow->is_over = TRUE;
    report_denial(flow->target, denial);
    denial_free(denial);
    /* Only the reading side: a FIN would tell the guest that it has received everything. */
    shutdown(flow->guest_fd, SHUT_RD);
    if (flow->server_fd >= 0)
        shutdown(flow->server_fd, SHUT_RDWR);
}

void flow_attach(Flow *flow, int fd, const Peer *peer)
{
    SCOPED_LOCK(&lock);
    flow->server_fd = fd;
    flow->peer = *peer;
    if (!flow->is_over)
        end_if_denied(flow, judge_again(flow));
}

void flow_detach(Flow *flow)
{
    SCOPED_LOCK(&lock);
    flow->server_fd = -1;
}

gboolean flow_carry(Flow *flow, gsize bytes)
{
    SCOPED_LOCK(&lock);
    for (guint i = 0; i < flow->conditions->len && bytes && !flow->is_over; i++) {
        const Rule *rule = flow->conditions->pdata[i];
        if (rule->bytes.amount && !quota_take(rule, &rule->bytes, bytes))
            end_if_denied(flow, limit_denial(rule));
    }
    return !flow->is_over;
}

static guint review_timer;

static gboolean on_review_due(gpointer unused)
{
    review_timer = 0;
    flow_review_all();
    return G_SOURCE_REMOVE;
}

static void plan_review(void)
{
    g_autoptr(Config) config = config_current();
    const GPtrArray *rules = policy_rules(config->policy);
    gint64 now_ms = g_get_real_time() / 1000;
    gint64 soonest_ms = G_MAXINT64;
    for (guint i = 0; i < rules->len; i++) {
        gint64 until_ms = ((const Rule *)rules->pdata[i])->until * 1000;
        if (until_ms > now_ms)
            soonest_ms = MIN(soonest_ms, until_ms - now_ms + 1);
    }
    g_clear_handle_id(&review_timer, g_source_remove);
    if (soonest_ms != G_MAXINT64)
        review_timer = g_timeout_add(MIN(soonest_ms, MAX_REVIEW_DELAY_MS), on_review_due, NULL);
}

void flow_review_all(void)
{
    plan_review();
    SCOPED_LOCK(&lock);
    for (GList *each = flows.head; each; each = each->next) {
        Flow *flow = each->data;
        adopt_current_config(flow);
        if (!flow->is_over)
            end_if_denied(flow, judge_again(flow));
    }
}
