#include "gateway/exchange.h"

#include "gateway/control.h"
#include "gateway/mask.h"
#include "gateway/packages-guard.h"
#include "gateway/report.h"
#include "gateway/transfer.h"

/* All that one request to a server needs for as long as its response is being read. */
typedef struct {
    HttpBody body; /* the response's */
    HttpBody *source;
    Target target; /* owns its strings */
    Flow *flow;
    HttpHeaders *headers;
    Transfer *transfer;
} Fetch;

struct Exchange {
    const Guest *guest;
    HttpRequest *request;
    Config *config;
    Fetch *admitted;  /* the guest's request, let through and not sent yet */
    Fetch *tunnel;    /* borrowed from the response */
    Fetch *uploading; /* has no response body to end with, and may be waiting for the guest */
};

static void fetch_free(Fetch *fetch)
{
    g_clear_pointer(&fetch->source, http_body_free);
    g_clear_pointer(&fetch->transfer, transfer_free);
    g_clear_pointer(&fetch->flow, flow_free);
    g_clear_pointer(&fetch->headers, g_ptr_array_unref);
    g_free((char *)fetch->target.host);
    g_free((char *)fetch->target.method);
    g_free((char *)fetch->target.path);
    g_free(fetch);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fetch, fetch_free)

static gssize read_fetched(HttpBody *body, void *buffer, gsize size, GError **error)
{
    HttpBody *source = ((Fetch *)body)->source;
    return source->read(source, buffer, size, error);
}

static void free_fetched(HttpBody *body)
{
    fetch_free((Fetch *)body);
}

Exchange *exchange_new(const Guest *guest, HttpRequest *request)
{
    Exchange exchange = {.guest = guest, .request = request, .config = config_current()};
    return g_memdup2(&exchange, sizeof exchange);
}

void exchange_free(Exchange *exchange)
{
    g_clear_pointer(&exchange->admitted, fetch_free);
    g_clear_pointer(&exchange->uploading, fetch_free);
    config_unref(exchange->config);
    g_free(exchange);
}

const json_t *exchange_config(const Exchange *exchange)
{
    return exchange->config->json;
}

static Target target_of(const HttpRequest *request)
{
    return (Target){request->host, request->port, request->method, request->path,
                    request->body || request->websocket};
}

/* Clients differ in what they show of an error: its phrase, its text, or a member of its JSON. */
static HttpResponse *explain(const Exchange *exchange, guint status, const char *message)
{
    const HttpHeaders *headers = exchange->request->headers;
    g_autofree char *valid = g_utf8_make_valid(message, -1);
    HttpResponse *response;
    if (strstr(http_headers_get(headers, "Accept") ?: "", "json") ||
        strstr(http_headers_get(headers, "User-Agent") ?: "", "npm/")) {
        json_auto_t *object = json_pack("{ss}", "error", valid);
        g_autofree char *text = json_dumps(object, 0);
        response = http_response_new_text(status, "%s\n", text);
        http_headers_set(response->headers, "Content-Type", "application/json");
    } else {
        response = http_response_new_text(status, "%s\n", valid);
    }
    response->phrase = g_steal_pointer(&valid);
    http_headers_add(response->headers, "Cache-Control", "no-store");
    return response;
}

static HttpResponse *explain_denial(Exchange *exchange, const Target *target, const Denial *denial)
{
    g_autofree char *text = report_denial_text(target, denial);
    HttpResponse *response = explain(exchange, 403, text);
    http_headers_add(response->headers, "X-Vmctl-Denied", "1");
    return response;
}

/* Takes over @denial. */
static HttpResponse *deny(Exchange *exchange, const Target *target, Denial *denial)
{
    report_denial(target, denial);
    HttpResponse *response = explain_denial(exchange, target, denial);
    denial_free(denial);
    return response;
}

HttpResponse *exchange_refuse(Exchange *exchange, Denial *denial)
{
    Target target = target_of(exchange->request);
    return deny(exchange, &target, denial);
}

static HttpResponse *fail(Exchange *exchange, const Fetch *fetch, const char *reason)
{
    const Target *target = &fetch->target;
    /* A flow that the rules have ended has been reported as that. */
    if (!flow_carry(fetch->flow, 0)) {
        g_autoptr(Denial) denial = denial_new(NULL, "a rule or its limit has ended the transfer");
        return explain_denial(exchange, target, denial);
    }
    report_failure(target, reason);
    g_autofree char *endpoint = host_with_port(target->host, target->port, 0);
    g_autofree char *text = g_strdup_printf("vmctl could not reach %s: %s", endpoint, reason);
    return explain(exchange, 502, text);
}

static gboolean is_one_word(const char *text)
{
    for (const guchar *c = (const guchar *)text; *c; c++) {
        if (*c <= ' ' || *c == 0x7f)
            return FALSE;
    }
    return *text != '\0';
}

static Denial *form_denial(const Config *config, const HttpRequest *request, const Target *target)
{
    gsize method_length = strspn(request->method, G_CSET_A_2_Z "-");
    if (request->method[method_length] || method_length > TARGET_MAX_METHOD ||
        g_str_equal(request->method, "CONNECT") || !is_one_word(request->path))
        return denial_new(NULL, "the request's method or path is not well-formed");
    if (!request->authority)
        return NULL;
    g_autofree char *claimed = host_from_authority(request->authority, &(guint16){0});
    return claimed ? config_claim_denial(config, target, claimed)
                   : denial_new(NULL, "the request's Host is not a host");
}

/* NULL sets @denial. */
static Fetch *admit(Exchange *exchange, const HttpRequest *request, Denial **denial)
{
    g_autoptr(Fetch) fetch = g_new0(Fetch, 1);
    Target *target = &fetch->target;
    *target = target_of(request);
    target->host = g_strdup(target->host);
    target->method = g_strdup(target->method);
    target->path = g_strdup(target->path);
    if ((*denial = form_denial(exchange->config, request, target)) ||
        !(fetch->flow = flow_open(target, FLOW_OPENED, exchange->guest->fd, denial)))
        return NULL;
    return g_steal_pointer(&fetch);
}

static HttpHeaders *headers_to_send(const Config *config, const HttpRequest *request,
                                    gboolean is_masked)
{
    /* Without TLS the headers are only copied: no secret is meant for a host of no name. */
    Target target = request->tls ? target_of(request) : (Target){.host = ""};
    g_autoptr(GPtrArray) used = g_ptr_array_new();
    HttpHeaders *headers = secrets_swap(config->secrets, &target, request->headers, used);
    for (guint i = 0; i < used->len; i++)
        control_emit("secret-use", json_pack("{ss ss si}", "name", used->pdata[i], "host",
                                             target.host, "port", target.port));
    if (is_masked) {
        /* Only what can be looked into may come back. */
        gboolean takes_gzip = http_headers_lists(headers, "Accept-Encoding", "gzip") &&
                              !http_headers_get(headers, "Range");
        http_headers_set(headers, "Accept-Encoding", takes_gzip ? "gzip" : "identity");
        http_headers_remove(headers, "Sec-WebSocket-Extensions");
        http_headers_remove(headers, "grpc-accept-encoding");
    }
    /* Some servers let these replace the method or the path that was judged. */
    static const char *const overrides[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                            "X-Method-Override", "X-Original-URL", "X-Rewrite-URL"};
    gboolean is_judged = policy_judges_requests(config->policy, request->host, request->port) ||
                         policy_is_registry(config->policy, request->host, request->port) ||
                         used->len;
    for (gsize i = 0; i < G_N_ELEMENTS(overrides) && is_judged; i++)
        http_headers_remove(headers, overrides[i]);
    return headers;
}

/* Makes @response's body keep @fetch alive. */
static void hand_over(Exchange *exchange, HttpResponse *response, Fetch *fetch)
{
    fetch->source = response->body;
    fetch->body = (HttpBody){read_fetched, free_fetched, fetch->source->length};
    response->body = &fetch->body;
    if (response->status == 101)
        exchange->tunnel = fetch;
}

static HttpResponse *send_admitted(Exchange *exchange, HttpRequest *request, Fetch *fetch)
{
    Config *config = exchange->config;
    g_autoptr(GPtrArray) spellings =
        secrets_spellings(config->secrets, request->host, request->port);
    fetch->headers = headers_to_send(config, request, spellings->len > 0);
    fetch->transfer = transfer_new(config, fetch->flow, request, fetch->headers);

    Denial *denial = NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(HttpResponse) response = transfer_run(fetch->transfer, &denial, &error);
    if (denial)
        return deny(exchange, &fetch->target, denial);
    if (!response)
        return fail(exchange, fetch, error->message);
    if (spellings->len && !mask_response(response, spellings))
        return fail(exchange, fetch, "its response is encoded so that secrets cannot be masked");
    if (response->body)
        hand_over(exchange, response, fetch);
    return g_steal_pointer(&response);
}

HttpResponse *exchange_fetch(Exchange *exchange, HttpRequest *request)
{
    Fetch *fetch = exchange->admitted;
    Denial *denial = NULL;
    gboolean is_guests = request == exchange->request;
    /* A copy of the guest's request is not asked about, or counted, a second time. */
    if (fetch && g_str_equal(fetch->target.host, request->host) &&
        fetch->target.port == request->port &&
        (is_guests || (g_str_equal(fetch->target.method, request->method) &&
                       g_str_equal(fetch->target.path, request->path)))) {
        exchange->admitted = NULL;
    } else if (!(fetch = admit(exchange, request, &denial))) {
        Target target = target_of(request);
        return deny(exchange, &target, denial);
    }

    HttpResponse *response = send_admitted(exchange, request, fetch);
    if (response->body == &fetch->body)
        return response;
    if (is_guests && !exchange->uploading)
        exchange->uploading = fetch;
    else
        fetch_free(fetch);
    return response;
}

HttpResponse *exchange_run(Exchange *exchange)
{
    HttpRequest *request = exchange->request;
    Target target = target_of(request);
    if (exchange->guest->denial)
        return explain_denial(exchange, &target, exchange->guest->denial);
    Denial *denial = NULL;
    if (!(exchange->admitted = admit(exchange, request, &denial)))
        return deny(exchange, &target, denial);

    json_auto_t *fields = report_fields(&target);
    HttpResponse *response =
        policy_is_registry(exchange->config->policy, request->host, request->port)
            ? packages_guard_serve(exchange, request)
            : exchange_fetch(exchange, request);
    json_object_set_new(fields, "status", json_integer(response->status));
    if (response->status != 403 || !http_headers_get(response->headers, "X-Vmctl-Denied"))
        control_emit("request", g_steal_pointer(&fields));
    return response;
}

void exchange_start_tunnel(Exchange *exchange, HttpBody *from_guest)
{
    transfer_start_tunnel(exchange->tunnel->transfer, from_guest);
}
