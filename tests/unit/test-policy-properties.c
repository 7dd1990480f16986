/* What must hold for any set of network rules, tried on seeded random ones. */
#include "gateway/policy.h"

#include "common/json.h"

#define ROUNDS 2000
#define PICK(...)                                                                                  \
    pick((const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))

static const char *pick(const char *const *choices, gsize count)
{
    return choices[g_random_int_range(0, (int)count)];
}

static json_t *random_rule(void)
{
    const char *methods = PICK("", "", "GET ", "GET|POST ");
    const char *host = PICK("a.test", "b.a.test", "*.a.test", "c.test");
    const char *port = PICK("", ":443", ":22", ":400-500");
    const char *path = PICK("", "", "/x", "/x/y");
    return json_sprintf("%s%s%s%s", methods, host, port, path);
}

static json_t *random_config(void)
{
    json_t *config = json_pack("{ss s[] s[] s[]}", "profile", "none", "allow", "ask", "deny");
    for (int count = g_random_int_range(0, 10); count > 0; count--)
        json_array_append_new(json_object_get(config, PICK("allow", "allow", "ask", "deny")),
                              random_rule());
    return config;
}

static Target random_target(void)
{
    Target target = {.port = g_random_boolean() ? 443 : 22};
    target.host = PICK("a.test", "b.a.test", "c.test", "ba.test", "a.test.c.test");
    target.method = PICK("GET", "POST", "PUT");
    target.path = PICK("/", "/x", "/x/y", "/xy", "/x?y");
    return target;
}

static RuleAction decide(const json_t *config, const Target *target)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Policy) policy = policy_new(config, &error);
    g_assert_no_error(error);
    const Rule *rule = policy_decide(policy, target);
    RuleAction action = rule ? rule->action : RULE_DENY;
    g_autoptr(Denial) denial = policy_denial(policy, target);
    g_assert_cmpint(denial != NULL, ==, action == RULE_DENY);
    return action;
}

static json_t *with_rule(const json_t *config, const char *list, json_t *rule)
{
    json_t *copy = json_deep_copy(config);
    json_array_append_new(json_object_get(copy, list), rule);
    return copy;
}

static json_t *reversed(const json_t *config)
{
    json_t *copy = json_deep_copy(config);
    for (int action = 0; action < RULE_ACTION_COUNT; action++) {
        json_t *rules = json_object_get(copy, rule_action_name(action));
        for (gsize i = 1; i < json_array_size(rules); i++) {
            json_array_insert(rules, 0, json_array_get(rules, i));
            json_array_remove(rules, i + 1);
        }
    }
    return copy;
}

static void test_properties(void)
{
    guint seen[RULE_ACTION_COUNT] = {0};
    g_random_set_seed(1);
    for (int round = 0; round < ROUNDS; round++) {
        json_auto_t *config = random_config();
        Target target = random_target();
        RuleAction action = decide(config, &target);
        seen[action]++;

        /* A name that only looks like an allowed one is never reached. */
        if (g_str_equal(target.host, "ba.test") || g_str_equal(target.host, "a.test.c.test"))
            g_assert_cmpint(action, ==, RULE_DENY);

        json_auto_t *in_other_order = reversed(config);
        g_assert_cmpint(decide(in_other_order, &target), ==, action);

        json_auto_t *stricter = with_rule(config, "deny", random_rule());
        g_assert_cmpint(decide(stricter, &target), >=, action);
        json_auto_t *looser = with_rule(config, "allow", random_rule());
        g_assert_cmpint(decide(looser, &target), <=, action);

        /* The rule that a denial suggests works, as an allowance and as a ban. */
        g_autofree char *suggested = policy_suggest_rule(&target);
        json_auto_t *banned = with_rule(config, "deny", json_string(suggested));
        g_assert_cmpint(decide(banned, &target), ==, RULE_DENY);
        json_auto_t *alone = json_pack("{ss s[s]}", "profile", "none", "allow", suggested);
        g_assert_cmpint(decide(alone, &target), ==, RULE_ALLOW);
    }
    for (int action = 0; action < RULE_ACTION_COUNT; action++)
        g_assert_cmpuint(seen[action], >, ROUNDS / 100);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/policy/properties", test_properties);
    return g_test_run();
}
