/* The gateway's readers of hostile bytes, fed whole, cut short and a byte at a time. */
#include "common/files.h"
#include "gateway/dns.h"
#include "gateway/greeting.h"
#include "gateway/http1.h"
#include "gateway/mask.h"

#include <unistd.h>

#define BYTES(literal) (literal), sizeof(literal) - 1

/* A stream whose peer has sent these bytes and left. */
static Stream *stream_of(const void *bytes, gsize length)
{
    int ours;
    auto_fd theirs = -1;
    g_assert_true(socket_pair(&ours, &theirs, NULL));
    g_assert_true(fd_write_all(theirs, bytes, length));
    return stream_new(ours);
}

static void test_dns(void)
{
    static const char query[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\1A\4test\0\0\1\0\1";
    guint8 reply[DNS_MAX_MESSAGE];
    gsize length = dns_answer((const guint8 *)BYTES(query), reply);
    g_assert_cmpmem(reply, 8, "\x12\x34\x81\x80\0\1\0\1", 8);
    g_assert_cmpmem(reply + length - 4, 2, "\xc6\x13", 2);

    for (gsize cut = 1; cut < sizeof query - 1; cut++) {
        g_autofree guint8 *part = g_memdup2(query, cut);
        g_assert_cmpuint(dns_answer(part, cut, reply), ==, cut < 12 ? 0 : 12);
    }
    static const char loop[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1";
    g_assert_cmpuint(dns_answer((const guint8 *)BYTES(loop), reply), ==, 12);
    static const char text[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\x10\0\1";
    g_assert_cmpuint(dns_answer((const guint8 *)BYTES(text), reply), ==, sizeof text - 1);
}

static Greeting greet(const char *extensions, gsize size, gsize missing, char **name)
{
    g_autoptr(GByteArray) hello = g_byte_array_new();
    guint8 length = 43 + size;
    const guint8 start[43] = {22, 3, 1, 0, length + 4, 1, 0, 0, length, 3, 3};
    g_byte_array_append(hello, start, sizeof start);
    g_byte_array_append(hello, (const guint8[]){0, 0, 2, 0x13, 1, 1, 0, 0, size}, 9);
    g_byte_array_append(hello, (const guint8 *)extensions, size);
    g_autoptr(Stream) stream = stream_of(hello->data, hello->len - missing);
    g_clear_pointer(name, g_free);
    return greeting_read(stream, 1000, name);
}

#define SERVER_NAME(three) "\0\0\0\x08\0\6\0\0\3" three

static void test_greetings(void)
{
    g_autofree char *name = NULL;
    g_assert_cmpint(greet(BYTES(SERVER_NAME("A.b")), 0, &name), ==, GREETING_TLS);
    g_assert_cmpstr(name, ==, "a.b");
    g_assert_cmpint(greet(BYTES(SERVER_NAME("a.b") SERVER_NAME("c.d")), 0, &name), ==,
                    GREETING_BROKEN_TLS);
    g_assert_cmpint(greet(BYTES(SERVER_NAME("a\0b")), 0, &name), ==, GREETING_BROKEN_TLS);
    for (gsize missing = 1; missing < 64; missing++)
        g_assert_cmpint(greet(BYTES(SERVER_NAME("a.b")), missing, &name), ==, GREETING_BROKEN_TLS);
}

static char *read_text(HttpBody *body)
{
    GString *text = g_string_new(NULL);
    char byte;
    gssize count;
    while ((count = body->read(body, &byte, 1, NULL)) > 0)
        g_string_append_c(text, byte);
    return g_string_free(text, count < 0);
}

static void test_requests(void)
{
    static const char first[] = "POST /a%2Fb HTTP/1.1\r\nHost: a\r\nEmpty:\r\nX:  y \r\n"
                                "Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n"
                                "0\r\nHost: b\r\n\r\n";
    g_autofree char *two = g_strconcat(first, "GET /next HTTP/1.1\r\n\r\n", NULL);
    for (gsize length = 0; length <= strlen(two); length++) {
        g_autoptr(Stream) stream = stream_of(two, length);
        g_autoptr(Http1Reader) reader = http1_reader_new(stream);
        g_autoptr(HttpRequest) request = http1_read_request(reader, NULL);
        g_autofree char *body = request ? read_text(request->body) : NULL;
        g_assert_cmpstr(body, ==, length < strlen(first) ? NULL : "abc");
        if (!body)
            continue;
        g_assert_cmpstr(request->path, ==, "/a%2Fb");
        g_assert_cmpuint(request->headers->len, ==, 2);
        g_assert_cmpstr(http_headers_get(request->headers, "x"), ==, "y");
        g_autoptr(HttpRequest) next = http1_read_request(reader, NULL);
        g_assert_cmpstr(next ? next->path : NULL, ==, length < strlen(two) ? NULL : "/next");
    }
}

static void test_responses(void)
{
    static const char *const cases[][2] = {
        {"HTTP/1.1 103 Soon\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi!", "hi"},
        {"HTTP/1.0 200 OK\r\n\r\nuntil the end", "until the end"},
        {"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nhi", NULL},
        {"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n\x1f\x8b\x08", NULL},
    };
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Stream) stream = stream_of(cases[i][0], strlen(cases[i][0]));
        g_autoptr(Http1Reader) reader = http1_reader_new(stream);
        g_autoptr(HttpResponse) response = http1_read_response(reader, FALSE, NULL);
        g_assert_true(http_response_decode(response));
        g_autofree char *body = read_text(response->body);
        g_assert_cmpstr(body, ==, cases[i][1]);
    }
}

typedef struct {
    HttpBody body;
    const char *rest;
    gsize step;
} SlowBody;

static gssize read_slowly(HttpBody *body, void *buffer, gsize size, GError **error)
{
    SlowBody *self = (SlowBody *)body;
    size = MIN(self->step, strlen(self->rest));
    memcpy(buffer, self->rest, size);
    self->rest += size;
    return (gssize)size;
}

static void keep_body(HttpBody *body)
{
}

static void test_masking_at_every_split(void)
{
    static const char text[] = "aabaab-aaab aabx xsecret-longer sec";
    g_autoptr(GPtrArray) spellings = g_ptr_array_new();
    g_ptr_array_add(spellings, "aab");
    g_ptr_array_add(spellings, "secret");
    g_ptr_array_add(spellings, "secret-longer");
    for (gsize step = 1; step < sizeof text; step++) {
        SlowBody slow = {{read_slowly, keep_body, -1}, text, step};
        g_autoptr(HttpResponse) response = http_response_new(200, NULL, &slow.body);
        g_assert_true(mask_response(response, spellings));
        g_autofree char *masked = read_text(response->body);
        g_assert_cmpstr(masked, ==, "******-a*** ***x x************* sec");
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/gateway/dns", test_dns);
    g_test_add_func("/gateway/greetings", test_greetings);
    g_test_add_func("/gateway/requests", test_requests);
    g_test_add_func("/gateway/responses", test_responses);
    g_test_add_func("/gateway/masking", test_masking_at_every_split);
    return g_test_run();
}
