#include "gateway/upstream.h"

#include "gateway/control.h"
#include "gateway/dial.h"
#include "gateway/scoped-lock.h"

#include <gnutls/x509.h>
#include <poll.h>

#define MAX_IDLE 64
#define IDLE_SECONDS 20
#define HANDSHAKE_TIMEOUT_MS 30000
#define TRUST_TIMEOUT_MS 30000

/* HTTP/1.1 costs the gateway less, so HTTP/2 is offered only where one side needs it. */
typedef enum { SPEAK_PLAIN, SPEAK_HTTP1, SPEAK_EITHER } Speech;

/* Credentials are kept for good: there is one set for each ca= that the user has ever named. */
static GMutex trust_lock;
static GHashTable *trusts; /* by the PEM of that authority; "" for the host's own */

static GMutex idle_lock;
static GQueue idle = G_QUEUE_INIT; /* the newest first */
static guint sweeper;

static gnutls_certificate_credentials_t load_trust(const char *pem)
{
    gnutls_certificate_credentials_t credentials;
    if (!pem || gnutls_certificate_allocate_credentials(&credentials) < 0)
        return NULL;
    gnutls_datum_t text = {(guint8 *)pem, strlen(pem)};
    gnutls_certificate_set_x509_trust_mem(credentials, &text, GNUTLS_X509_FMT_PEM);
    return credentials;
}

/* The authorities that rules name for this endpoint, or else the host's. */
static gnutls_certificate_credentials_t trust_for(const Config *config, const Target *target)
{
    g_autoptr(GString) named = g_string_new(NULL);
    const GPtrArray *rules = policy_rules(config->policy);
    for (guint i = 0; i < rules->len; i++) {
        const Rule *rule = rules->pdata[i];
        if (rule->ca_file && !rule_has_expired(rule) &&
            rule_covers_endpoint(rule, target->host, target->port))
            g_string_append(named, json_member_string(json_object_get(config->json, "authorities"),
                                                      rule->ca_file)
                                       ?: "\n");
    }

    SCOPED_LOCK(&trust_lock);
    if (!trusts)
        trusts = g_hash_table_new(g_str_hash, g_str_equal);
    gnutls_certificate_credentials_t credentials = g_hash_table_lookup(trusts, named->str);
    if (credentials)
        return credentials;
    json_auto_t *hosts =
        named->len ? NULL : control_call("trust", json_object(), -1, TRUST_TIMEOUT_MS);
    credentials = load_trust(named->len ? named->str : json_string_value(hosts));
    if (credentials)
        g_hash_table_insert(trusts, g_strdup(named->str), credentials);
    return credentials;
}

static gboolean explain_handshake(const Stream *stream, const Target *target, int code,
                                  GError **error)
{
    if (code == GNUTLS_E_FATAL_ALERT_RECEIVED &&
        gnutls_alert_get(stream->tls) == GNUTLS_A_NO_APPLICATION_PROTOCOL)
        return error_set(error, VMCTL_ERROR_INVALID, "it does not speak HTTP/1.1");
    if (code != GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR)
        return error_set(error, VMCTL_ERROR_FAILED, "TLS failed (%s)", gnutls_strerror(code));
    unsigned status = gnutls_session_get_verify_cert_status(stream->tls);
    g_autofree char *rule =
        policy_suggest_rule(&(Target){.host = target->host, .port = target->port});
    if (status & GNUTLS_CERT_SIGNER_NOT_FOUND)
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "its certificate is from an authority that the host does not trust; to "
                         "trust one for this server, run on the host: vmctl net allow %s --ca FILE",
                         rule);
    gnutls_datum_t text = {0};
    gnutls_certificate_verification_status_print(status, GNUTLS_CRT_X509, &text, 0);
    error_set(error, VMCTL_ERROR_REFUSED, "%s",
              text.data ? g_strchomp((char *)text.data) : "its certificate is not valid");
    gnutls_free(text.data);
    return FALSE;
}

static gboolean start_tls(const Config *config, Stream *stream, const Target *target, Speech speech,
                          GError **error)
{
    StreamTls setup = {GNUTLS_CLIENT, trust_for(config, target), NULL, NULL};
    if (!setup.credentials || !stream_prepare_tls(stream, &setup))
        return error_set(error, VMCTL_ERROR_FAILED, "the host's certificates cannot be loaded");
    gnutls_typed_vdata_st checks[] = {
        {GNUTLS_DT_DNS_HOSTNAME, (guint8 *)target->host, 0},
        {GNUTLS_DT_KEY_PURPOSE_OID, (guint8 *)GNUTLS_KP_TLS_WWW_SERVER, 0}};
    gnutls_session_set_verify_cert2(stream->tls, checks, G_N_ELEMENTS(checks), 0);
    if (!g_hostname_is_ip_address(target->host))
        gnutls_server_name_set(stream->tls, GNUTLS_NAME_DNS, target->host, strlen(target->host));
    stream_offer_protocols(stream, speech == SPEAK_EITHER);

    stream_set_deadline(stream, HANDSHAKE_TIMEOUT_MS);
    int code = stream_shake_hands(stream);
    stream_set_deadline(stream, -1);
    return code >= 0 || explain_handshake(stream, target, code, error);
}

static Upstream *connect_anew(Config *config, Flow *flow, Speech speech, Denial **denial,
                              GError **error)
{
    gboolean tls = speech != SPEAK_PLAIN;
    const Target *target = flow_target(flow);
    g_autoptr(Proxy) proxy = proxy_choose(json_object_get(config->json, "proxy"), target->host,
                                          target->port, !tls, error);
    Peer peer;
    g_autoptr(Stream) stream = *error ? NULL : dial(config, flow, proxy, &peer, denial, error);
    if (!stream || (tls && proxy && !dial_tunnel(stream, proxy, target, error)) ||
        (tls && !start_tls(config, stream, target, speech, error)))
        return NULL;

    Upstream *upstream = g_new0(Upstream, 1);
    upstream->http2 = tls && stream_chose_http2(stream) ? http2_client_new(stream) : NULL;
    upstream->reader = upstream->http2 ? NULL : http1_reader_new(stream);
    upstream->stream = g_steal_pointer(&stream);
    upstream->proxy = tls ? NULL : g_steal_pointer(&proxy);
    upstream->config = config_ref(config);
    upstream->peer = peer;
    return upstream;
}

static void upstream_free(Upstream *upstream)
{
    g_clear_pointer(&upstream->reader, http1_reader_free);
    g_clear_pointer(&upstream->http2, http2_client_free);
    stream_free(upstream->stream);
    g_clear_pointer(&upstream->proxy, proxy_free);
    config_unref(upstream->config);
    g_free(upstream->key);
    g_free(upstream);
}

static Upstream *take_idle(const Config *config, const char *key)
{
    SCOPED_LOCK(&idle_lock);
    for (GList *each = idle.head, *next; each; each = next) {
        Upstream *upstream = each->data;
        next = each->next;
        if (!g_str_equal(upstream->key, key))
            continue;
        g_queue_delete_link(&idle, each);
        /* A server that has anything to say between requests is saying goodbye. */
        if (upstream->config == config &&
            poll(&(struct pollfd){upstream->stream->fd, POLLIN, 0}, 1, 0) == 0)
            return upstream;
        upstream_free(upstream);
    }
    return NULL;
}

Upstream *upstream_acquire(Config *config, Flow *flow, const HttpRequest *request,
                           gboolean may_reuse, Denial **denial, GError **error)
{
    const Target *target = flow_target(flow);
    Speech speech = !request->tls            ? SPEAK_PLAIN
                    : request->came_by_http2 ? SPEAK_EITHER
                                             : SPEAK_HTTP1;
    g_autofree char *key =
        g_strdup_printf("%s %u %d %d", target->host, target->port, speech, request->websocket);
    Upstream *upstream = may_reuse ? take_idle(config, key) : NULL;
    gboolean is_reused = upstream != NULL;
    if (!upstream)
        upstream = connect_anew(config, flow, speech, denial, error);
    if (!upstream && speech == SPEAK_HTTP1 && !request->websocket &&
        error_is(*error, VMCTL_ERROR_INVALID)) {
        g_clear_error(error);
        upstream = connect_anew(config, flow, SPEAK_EITHER, denial, error);
    }
    if (!upstream)
        return NULL;
    if (!is_reused)
        upstream->key = g_steal_pointer(&key);
    upstream->is_reused = is_reused;
    upstream->stream->partner = flow_guest_fd(flow);
    flow_attach(flow, upstream->stream->fd, &upstream->peer);
    return upstream;
}

static gboolean sweep(gpointer unused)
{
    SCOPED_LOCK(&idle_lock);
    gint64 oldest_kept = g_get_monotonic_time() - (gint64)IDLE_SECONDS * G_USEC_PER_SEC;
    while (idle.tail && ((Upstream *)idle.tail->data)->idle_since < oldest_kept)
        upstream_free(g_queue_pop_tail(&idle));
    if (!idle.length)
        sweeper = 0;
    return sweeper != 0;
}

void upstream_release(Upstream *upstream, Flow *flow, gboolean is_clean)
{
    flow_detach(flow);
    gboolean can_go_on = upstream->http2 ? http2_client_can_go_on(upstream->http2)
                                         : http1_reader_can_go_on(upstream->reader) &&
                                               !http1_reader_has_leftovers(upstream->reader);
    if (!is_clean || !can_go_on || !flow_carry(flow, 0)) {
        upstream_free(upstream);
        return;
    }
    SCOPED_LOCK(&idle_lock);
    upstream->idle_since = g_get_monotonic_time();
    g_queue_push_head(&idle, upstream);
    if (idle.length > MAX_IDLE)
        upstream_free(g_queue_pop_tail(&idle));
    if (!sweeper)
        sweeper = g_timeout_add_seconds(IDLE_SECONDS / 2, sweep, NULL);
}
