/* What the gateway reads from guests and servers. Nothing here opens a network socket. */
#include "tests/fuzz/targets.h"

#include "gateway/dns.h"
#include "gateway/greeting.h"
#include "gateway/http1.h"
#include "gateway/mask.h"
#include "gateway/packages-route.h"
#include "gateway/policy.h"

#define SECRET "s3cr3t"
#define BODY_LIMIT (1 << 20)

static gboolean run_dns(const char *bytes, gsize length)
{
    guint8 reply[DNS_MAX_MESSAGE];
    return dns_answer((const guint8 *)bytes, length, reply) > length;
}

static void seed_dns(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "\x12\x34\1\0\0\1\0\0\0\0\0\0\1A\4test\0\0\1\0\1");
}

static gboolean run_greeting(const char *bytes, gsize length)
{
    g_autoptr(Stream) stream = stream_new(fuzz_socket(bytes, length));
    g_autofree char *name = NULL;
    Greeting greeting = greeting_read(stream, 1000, &name);
    g_autofree char *canonical = name ? host_canonical(name) : NULL;
    g_assert_cmpstr(canonical, ==, name);
    return name || greeting == GREETING_SSH || greeting == GREETING_HTTP;
}

static void seed_greeting(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "\x16\3\1\0\x3b\1\0\0\x37\3\3"
                     "thirty-two bytes of random data."
                     "\0\0\2\x13\1\1\0\0\x0c\0\0\0\x08\0\6\0\0\3a.b");
    FUZZ_SEED(seeds, "SSH-2.0-client\r\n");
    FUZZ_SEED(seeds, "GET / HTTP/1.1\r\n\r\n");
}

static gboolean run_http_request(const char *bytes, gsize length)
{
    json_auto_t *registries =
        fuzz_json("[{`kind`:`npm`,`host`:`a.test`,`port`:443,`url`:`https://a.test/npm/`},"
                  "{`kind`:`pypi`,`host`:`a.test`,`port`:443,`url`:`https://a.test/simple/`},"
                  "{`kind`:`apt`,`host`:`a.test`,`port`:443,`url`:`https://a.test/debian/`}]");
    g_autoptr(Stream) stream = stream_new(fuzz_socket(bytes, length));
    g_autoptr(Http1Reader) reader = http1_reader_new(stream);
    guint count = 0;
    do {
        g_autoptr(HttpRequest) request = http1_read_request(reader, NULL);
        if (!request)
            break;
        count++;
        g_assert_null(strpbrk(request->path, " \r\n"));
        g_assert_null(http_headers_get(request->headers, "transfer-encoding"));
        request->host = g_strdup("a.test");
        request->port = 443;
        route_free(route_new(registries, request));
        rule_path_is_ambiguous(request->path);
        g_bytes_unref(http_body_read_all(request->body, BODY_LIMIT, NULL));
    } while (http1_reader_can_go_on(reader));
    return count > 0;
}

static void seed_http_request(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "POST /npm/-/npm/v1/security/audits HTTP/1.1\r\nHost: a\r\n"
                     "Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n0\r\nA: b\r\n\r\n"
                     "PUT http://a/b HTTP/1.0\r\nContent-Length: 1\r\n\r\na");
    FUZZ_SEED(seeds,
              "GET /npm/@a%2fb/-/b-1.0.0.tgz HTTP/1.1\r\n\r\nGET /simple/a/ HTTP/1.1\r\n\r\n"
              "GET /f/a_b-1.0-py3-none-any.whl.metadata HTTP/1.1\r\n\r\n"
              "GET /a-1.tar.gz HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
}

static gboolean run_http_response(const char *bytes, gsize length)
{
    g_autoptr(Stream) stream = stream_new(fuzz_socket(bytes, length));
    g_autoptr(Http1Reader) reader = http1_reader_new(stream);
    g_autoptr(HttpResponse) response = http1_read_response(reader, FALSE, NULL);
    g_autoptr(GPtrArray) spellings = g_ptr_array_new();
    g_ptr_array_add(spellings, SECRET);
    if (!response || !mask_response(response, spellings))
        return FALSE;
    for (guint i = 0; i < response->headers->len; i++) {
        const HttpHeader *header = response->headers->pdata[i];
        g_assert_true(!strstr(header->name, SECRET) && !strstr(header->value, SECRET));
    }
    g_assert_true(!response->phrase || !strstr(response->phrase, SECRET));
    g_autoptr(GBytes) body = http_body_read_all(response->body, BODY_LIMIT, NULL);
    gsize size = body ? g_bytes_get_size(body) : 0;
    g_assert_true(!size || !memmem(g_bytes_get_data(body, NULL), size, SECRET, strlen(SECRET)));
    return body != NULL;
}

static void seed_http_response(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "HTTP/1.1 103 Soon\r\n\r\nHTTP/1.1 200 " SECRET "\r\nA: " SECRET "\r\n"
                     "Transfer-Encoding: chunked\r\n\r\n3\r\ns3c\r\n3\r\nr3t\r\n0\r\nA: b\r\n\r\n");
    FUZZ_SEED(seeds, "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\ns3" SECRET);
    FUZZ_SEED(seeds, "HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
                     "\x1f\x8b\x08\0\0\0\0\0\0\3\3\0\0\0\0\0\0\0\0\0");
}

/* A line that is a rule, then the host and the path of a request. */
static gboolean run_rule(const char *bytes, gsize length)
{
    g_autofree char *text = g_strndup(bytes, length);
    g_auto(GStrv) lines = g_strsplit(text, "\n", 3);
    g_autoptr(GPtrArray) rules = *lines ? rule_parse(RULE_ALLOW, *lines, NULL) : NULL;
    g_autofree char *host = g_strv_length(lines) == 3 ? host_canonical(lines[1]) : NULL;
    if (!rules || !host)
        return FALSE;
    Target target = {host, 443, "GET", lines[2], FALSE};
    g_autofree char *suggested = policy_suggest_rule(&target);
    g_assert_null(strpbrk(suggested, "\n\033"));
    return rule_matches(rules->pdata[0], &target);
}

static void seed_rule(GPtrArray *seeds)
{
    FUZZ_SEED(seeds, "GET|HEAD *.a.test:400-500/a/*\nB.a.test.\n/a/%62?c");
    FUZZ_SEED(seeds, "10.0.0.0/8:443\n::ffff:10.0.0.1\n/");
    FUZZ_SEED(seeds, "a.test requests=10/1m bytes=1M/1h\na.test\n/");
}

const FuzzTarget fuzz_network_targets[] = {
    {"dns", run_dns, seed_dns},
    {"greeting", run_greeting, seed_greeting},
    {"http-request", run_http_request, seed_http_request},
    {"http-response", run_http_response, seed_http_response},
    {"rule", run_rule, seed_rule},
    {0},
};
