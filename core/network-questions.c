#include "core/network-private.h"

#include "common/text.h"

#define MAX_QUESTIONS 32
#define MAX_WAITERS 2048
/* A guest can ask as often as it likes, and each time would write on the user's screen. */
#define ANNOUNCEMENT_BURST 5
#define ANNOUNCEMENT_US (5 * (gint64)G_USEC_PER_SEC)

typedef struct {
    json_t *fields; /* the event's, with the question's own number as "id" */
    GArray *calls;
} Question;

static GQueue questions = G_QUEUE_INIT;
static gint64 last_number;

static void drop(Question *question)
{
    g_queue_remove(&questions, question);
    json_decref(question->fields);
    g_array_unref(question->calls);
    g_free(question);
}

static void settle(Question *question, gboolean is_allowed)
{
    for (guint i = 0; i < question->calls->len; i++)
        part_network_reply(g_array_index(question->calls, gint64, i), json_boolean(is_allowed));
    drop(question);
}

/* Connections to one place are one question. Requests are not: one yes lets one push through. */
static Question *find_same(const Target *target)
{
    for (GList *each = questions.head; each && !target->method; each = each->next) {
        Target other = network_event_target(((Question *)each->data)->fields);
        if (!other.method && other.port == target->port && g_str_equal(other.host, target->host))
            return each->data;
    }
    return NULL;
}

static void announce(Supervisor *supervisor, const char *what, gint64 number)
{
    static gint64 busy_until;
    gint64 now = g_get_monotonic_time();
    if (busy_until > now + (ANNOUNCEMENT_BURST - 1) * ANNOUNCEMENT_US)
        return;
    busy_until = MAX(busy_until, now) + ANNOUNCEMENT_US;

    g_autofree char *shown = text_sanitize(what);
    g_autofree char *text = g_strdup_printf(
        "%s waits for you: vmctl --vm %s net answer %" G_GINT64_FORMAT " yes (or no)", shown,
        vm_name(supervisor_vm(supervisor)), number);
    g_autoptr(GPtrArray) commands = supervisor_commands(supervisor);
    for (guint i = 0; i < commands->len; i++)
        command_notice(commands->pdata[i], "%s", text);
    network_notify_desktop(supervisor, "asks to connect", text);
}

void network_questions_add(Supervisor *supervisor, json_t *fields)
{
    gint64 call = json_member_int(fields, "id");
    Target target = network_event_target(fields);
    Question *question = find_same(&target);
    if (question ? question->calls->len >= MAX_WAITERS : questions.length >= MAX_QUESTIONS) {
        part_network_reply(call, json_string("too many questions are waiting for an answer"));
        return;
    }
    if (!question) {
        question = g_new(Question, 1);
        *question = (Question){json_deep_copy(fields), g_array_new(FALSE, FALSE, sizeof call)};
        json_object_set_new(question->fields, "id", json_integer(++last_number));
        g_autofree char *what = network_describe_target(&target);
        json_object_set_new(question->fields, "target", json_string(what));
        g_queue_push_tail(&questions, question);
        supervisor_audit(supervisor, "ask", json_deep_copy(question->fields));
        announce(supervisor, what, last_number);
    }
    g_array_append_val(question->calls, call);
}

void network_questions_withdraw(gint64 call)
{
    for (GList *each = questions.head; each; each = each->next) {
        Question *question = each->data;
        for (guint i = 0; i < question->calls->len; i++) {
            if (g_array_index(question->calls, gint64, i) != call)
                continue;
            if (g_array_remove_index_fast(question->calls, i)->len == 0)
                drop(question);
            return;
        }
    }
}

void network_questions_clear(void)
{
    while (questions.head)
        drop(questions.head->data);
}

void network_questions_review(const Policy *policy)
{
    for (GList *each = questions.head, *next; each; each = next) {
        next = each->next;
        Target target = network_event_target(((Question *)each->data)->fields);
        const Rule *rule = policy_decide(policy, &target);
        if (!rule || rule->action != RULE_ASK)
            settle(each->data, rule && rule->action == RULE_ALLOW);
    }
}

json_t *network_questions_list(void)
{
    json_t *list = json_array();
    for (GList *each = questions.head; each; each = each->next)
        json_array_append(list, ((Question *)each->data)->fields);
    return list;
}

void network_questions_answer(Supervisor *supervisor, SupervisorCall *call, json_t *params)
{
    gint64 number = json_member_int(params, "id");
    for (GList *each = questions.head; each; each = each->next) {
        Question *question = each->data;
        if (json_member_int(question->fields, "id") != number)
            continue;
        json_t *answered = json_deep_copy(question->fields);
        json_object_set_new(answered, "allowed", json_boolean(json_member_bool(params, "allow")));
        settle(question, json_member_bool(params, "allow"));
        supervisor_audit(supervisor, "answer", json_deep_copy(answered));
        supervisor_call_finish(call, answered);
        return;
    }
    supervisor_call_fail(call, g_error_new(VMCTL_ERROR, VMCTL_ERROR_NOT_FOUND,
                                           "nothing waits under number %" G_GINT64_FORMAT
                                           "; 'vmctl net answer' lists what does",
                                           number));
}
