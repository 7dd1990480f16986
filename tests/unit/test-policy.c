#include "gateway/policy.h"

#include "common/json.h"

static Policy *policy_of(const char *json)
{
    g_autofree char *text = g_strdelimit(g_strdup(json), "`", '"');
    json_auto_t *config = json_loads(text, 0, NULL);
    g_assert_nonnull(config);
    g_autoptr(GError) error = NULL;
    Policy *policy = policy_new(config, &error);
    g_assert_no_error(error);
    return policy;
}

static const char *verdict(const Policy *policy, const Target *target)
{
    const Rule *rule = policy_decide(policy, target);
    return rule ? rule_action_name(rule->action) : "none";
}

static void test_addresses_are_classified_in_every_form(void)
{
    static const struct {
        const char *text;
        AddressClass class;
    } cases[] = {
        {"8.8.8.8", ADDRESS_PUBLIC},
        {"2606:4700::1", ADDRESS_PUBLIC},
        {"64:ff9b::808:808", ADDRESS_PUBLIC},
        {"172.32.0.1", ADDRESS_PUBLIC},
        {"172.31.255.255", ADDRESS_PRIVATE},
        {"100.64.0.1", ADDRESS_PRIVATE},
        {"fd12::1", ADDRESS_PRIVATE},
        {"::ffff:10.0.0.1", ADDRESS_PRIVATE},
        {"2002:c0a8:101::", ADDRESS_PRIVATE},
        {"169.254.169.254", ADDRESS_LINK_LOCAL},
        {"64:ff9b::a9fe:a9fe", ADDRESS_LINK_LOCAL},
        {"fd00:ec2::254", ADDRESS_LINK_LOCAL},
        {"100.100.100.200", ADDRESS_LINK_LOCAL},
        {"::ffff:7f00:2", ADDRESS_LOOPBACK},
        {"::1", ADDRESS_LOOPBACK},
        {"0.0.0.0", ADDRESS_UNUSABLE},
        {"::", ADDRESS_UNUSABLE},
        {"::127.0.0.1", ADDRESS_UNUSABLE},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        Address address;
        g_test_message("%s", cases[i].text);
        g_assert_true(address_parse(cases[i].text, &address));
        g_assert_cmpint(address_classify(&address), ==, cases[i].class);
    }
}

static void test_hosts_have_one_spelling(void)
{
    static const char *const cases[][2] = {
        {"Example.COM.", "example.com"},
        {"::FFFF:1.2.3.4", "1.2.3.4"},
        {"_a.b-c", "_a.b-c"},
        {"127.1", NULL},
        {"0x7f000001", NULL},
        {"2130706433", NULL},
        {"1.2.3.4.", NULL},
        {"a..b", NULL},
        {"a\\.b", NULL},
        {"-a", NULL},
        {"a b", NULL},
        {"", NULL},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *host = host_canonical(cases[i][0]);
        g_assert_cmpstr(host, ==, cases[i][1]);
    }
}

static void test_wrong_rules_are_explained(void)
{
    static const char *const cases[][2] = {
        {"", "one line"},
        {"a.test\nb.test", "one line"},
        {"a.test b.test", "one host"},
        {"a.*.test", "write the host"},
        {"10.0.0.0/33", "write the host"},
        {"[fd00::1", "write the host"},
        {"a.test:65536", "write ports"},
        {"a.test:9-8", "write ports"},
        {"a.test:", "write ports"},
        {"a.test/a?b", "without a query"},
        {"a.test/%zz", "without a query"},
        {"localhost:80", "host.vmctl.internal"},
        {"host.vmctl.internal:*", "name the port"},
        {"a.test requests=5", "write a limit"},
        {"a.test bytes=0/1h", "write a limit"},
        {"a.test until=soon", "write a time"},
        {"a.test after=", "a command"},
        {"a.test ca=ca.pem", "absolute"},
        {"a.test colour=red", "its options"},
        {"@nothing", "@github"},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_test_message("%s", cases[i][0]);
        g_assert_null(rule_parse(RULE_ALLOW, cases[i][0], &error));
        g_assert_nonnull(strstr(error->message, cases[i][1]));
    }
}

static void test_deny_wins_and_then_the_narrowest(void)
{
    g_autoptr(Policy) policy = policy_of(
        "{`allow`: [`*.a.test`, `tie.test`, `GET b.a.test/x/y`, `https://bücher.test/p`, `@cargo`,"
        "           `[fd00::/8]:22`, `old.test until=2020-01-01T00:00:00Z`, `gone.test:443`],"
        " `ask`: [`*`, `tie.test`, `b.a.test/x`], `deny`: [`*.deep.a.test`, `gone.test`]}");
    static const struct {
        Target target;
        const char *verdict;
    } cases[] = {
        {{"c.a.test", 443, NULL, NULL, FALSE}, "allow"},
        {{"c.a.test", 22, NULL, NULL, FALSE}, "none"},
        {{"a.test", 443, NULL, NULL, FALSE}, "ask"},
        {{"tie.test", 80, NULL, NULL, FALSE}, "ask"},
        {{"old.test", 80, NULL, NULL, FALSE}, "ask"},
        {{"x.deep.a.test", 9, NULL, NULL, FALSE}, "deny"},
        {{"gone.test", 443, NULL, NULL, FALSE}, "deny"},
        {{"host.vmctl.internal", 80, NULL, NULL, FALSE}, "none"},
        {{"fd00::1", 22, NULL, NULL, FALSE}, "allow"},
        {{"xn--bcher-kva.test", 443, "PUT", "/p/q", TRUE}, "allow"},
        {{"b.a.test", 443, "GET", "/x/y/z", FALSE}, "allow"},
        {{"b.a.test", 443, "GET", "/x/y", TRUE}, "ask"},
        {{"b.a.test", 443, "GET", "//X;a/", FALSE}, "ask"},
        {{"b.a.test", 443, "GET", "/q/../x", FALSE}, "ask"},
        {{"b.a.test", 443, "GET", "/xy", FALSE}, "allow"},
        {{"crates.io", 443, "HEAD", "/", FALSE}, "allow"},
        {{"crates.io", 443, "PUT", "/", TRUE}, "ask"},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("case %zu", i);
        g_assert_cmpstr(verdict(policy, &cases[i].target), ==, cases[i].verdict);
    }
}

static void test_only_what_needs_it_is_opened(void)
{
    g_autoptr(Policy) policy = policy_of(
        "{`allow`: [`a.test`, `GET a.test/x`, `GET b.test`, `c.test`, `d.test bytes=1G/d`,"
        "`e.test requests=9/h`], `deny`: [`POST c.test`, `POST f.test`]}");
    for (const char *name = "abcdef"; *name; name++) {
        g_autofree char *host = g_strdup_printf("%c.test", *name);
        g_assert_cmpint(policy_opens(policy, host, 443), ==, strchr("bce", *name) != NULL);
    }
}

static gboolean reaches(const Policy *policy, const char *host, const char *text, guint16 port)
{
    Address address;
    g_assert_true(address_parse(text, &address));
    g_autoptr(Denial) denial = policy_address_denial(policy, &(Target){.host = host, .port = port},
                                                     &address, address_classify(&address));
    return denial == NULL;
}

static void test_special_addresses_need_rules_of_their_own(void)
{
    g_autoptr(Policy) policy = policy_of(
        "{`profile`: `public`, `allow`: [`a.test`, `*.b.test`, `0.0.0.0/0:81`, `127.0.0.1:*`,"
        " `169.254.169.254:82`, `127.0.0.1:83`], `deny`: [`8.8.4.0/24`]}");
    g_assert_true(reaches(policy, "a.test", "10.0.0.1", 443));
    g_assert_false(reaches(policy, "a.test", "10.0.0.1", 444));
    g_assert_false(reaches(policy, "x.b.test", "10.0.0.1", 443));
    g_assert_true(reaches(policy, "x.b.test", "8.8.8.8", 443));
    g_assert_false(reaches(policy, "a.test", "64:ff9b::808:404", 443));
    g_assert_false(reaches(policy, "a.test", "169.254.169.254", 80));
    g_assert_false(reaches(policy, "a.test", "169.254.169.254", 81));
    g_assert_true(reaches(policy, "a.test", "169.254.169.254", 82));
    g_assert_false(reaches(policy, "a.test", "127.0.0.1", 443));
    g_assert_true(reaches(policy, "a.test", "127.0.0.1", 83));
    g_assert_false(reaches(policy, "a.test", "0.0.0.0", 81));
}

static void test_a_remedy_holds_nothing_for_a_shell_to_run(void)
{
    g_autoptr(Policy) policy = policy_of("{`allow`: [`GET a.test`]}");
    g_autoptr(Denial) denial =
        policy_denial(policy, &(Target){"a.test", 443, "POST", "/v1/x';$(id)", TRUE});
    g_assert_cmpstr(denial->remedy, ==, "vmctl net allow 'POST a.test/v1'");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/address/classes", test_addresses_are_classified_in_every_form);
    g_test_add_func("/address/hosts", test_hosts_have_one_spelling);
    g_test_add_func("/rule/wrong", test_wrong_rules_are_explained);
    g_test_add_func("/policy/order", test_deny_wins_and_then_the_narrowest);
    g_test_add_func("/policy/opened", test_only_what_needs_it_is_opened);
    g_test_add_func("/policy/addresses", test_special_addresses_need_rules_of_their_own);
    g_test_add_func("/policy/remedy", test_a_remedy_holds_nothing_for_a_shell_to_run);
    return g_test_run();
}
