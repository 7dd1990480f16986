#include "gateway/authority.h"

#include "common/text.h"
#include "gateway/address.h"
#include "gateway/scoped-lock.h"

#include <gnutls/crypto.h>
#include <gnutls/x509.h>

#define DAY ((time_t)24 * 60 * 60)
#define AUTHORITY_LIFE (3650 * DAY)
#define LEAF_LIFE (90 * DAY)
#define MAX_CACHED_LEAVES 256
#define HANDSHAKE_TIMEOUT_MS 60000
#define MAX_COMMON_NAME 64

G_DEFINE_AUTO_CLEANUP_FREE_FUNC(gnutls_x509_crt_t, gnutls_x509_crt_deinit, NULL)

/* Counted, since sessions go on using one after the cache has dropped it. */
typedef struct {
    gnutls_certificate_credentials_t credentials;
    time_t made;
} Leaf;

static gnutls_x509_crt_t authority;
static gnutls_x509_privkey_t authority_key;

static GMutex lock;
static gnutls_x509_privkey_t leaf_key; /* one for all hosts */
static GHashTable *leaves;             /* by host */

static gnutls_x509_privkey_t generate_key(void)
{
    gnutls_x509_privkey_t key = NULL;
    if (gnutls_x509_privkey_init(&key) < 0 ||
        gnutls_x509_privkey_generate(key, GNUTLS_PK_ECDSA,
                                     GNUTLS_CURVE_TO_BITS(GNUTLS_ECC_CURVE_SECP256R1), 0) < 0)
        g_clear_pointer(&key, gnutls_x509_privkey_deinit);
    return key;
}

/* What strict verifiers, such as Python's from 3.13 on, want of every certificate. */
static gboolean describe(gnutls_x509_crt_t certificate, gnutls_x509_privkey_t key, const char *name,
                         gboolean is_authority)
{
    guint8 serial[16];
    guint8 key_id[64];
    size_t key_id_size = sizeof key_id;
    time_t now = time(NULL);
    if (gnutls_rnd(GNUTLS_RND_NONCE, serial, sizeof serial) < 0)
        return FALSE;
    serial[0] = 0x40 | (serial[0] & 0x3f); /* positive, and with no leading zero */
    return gnutls_x509_crt_set_version(certificate, 3) >= 0 &&
           gnutls_x509_crt_set_serial(certificate, serial, sizeof serial) >= 0 &&
           gnutls_x509_crt_set_key(certificate, key) >= 0 &&
           gnutls_x509_crt_set_dn_by_oid(certificate, GNUTLS_OID_X520_COMMON_NAME, 0, name,
                                         MIN(strlen(name), MAX_COMMON_NAME)) >= 0 &&
           gnutls_x509_crt_set_activation_time(certificate, now - 7 * DAY) >= 0 &&
           gnutls_x509_crt_set_expiration_time(
               certificate, now + (is_authority ? AUTHORITY_LIFE : LEAF_LIFE)) >= 0 &&
           gnutls_x509_crt_set_basic_constraints(certificate, is_authority, is_authority - 1) >=
               0 &&
           gnutls_x509_crt_set_key_usage(certificate, is_authority
                                                          ? GNUTLS_KEY_KEY_CERT_SIGN
                                                          : GNUTLS_KEY_DIGITAL_SIGNATURE) >= 0 &&
           gnutls_x509_crt_get_key_id(certificate, 0, key_id, &key_id_size) >= 0 &&
           gnutls_x509_crt_set_subject_key_id(certificate, key_id, key_id_size) >= 0;
}

static gboolean sign(gnutls_x509_crt_t certificate)
{
    guint8 key_id[64];
    size_t size = sizeof key_id;
    return gnutls_x509_crt_get_subject_key_id(authority, key_id, &size, NULL) >= 0 &&
           gnutls_x509_crt_set_authority_key_id(certificate, key_id, size) >= 0 &&
           gnutls_x509_crt_sign2(certificate, authority, authority_key, GNUTLS_DIG_SHA256, 0) >= 0;
}

static gnutls_datum_t datum(const char *text)
{
    return (gnutls_datum_t){(guint8 *)text, text ? strlen(text) : 0};
}

gboolean authority_load(const json_t *stored)
{
    gnutls_datum_t certificate = datum(json_member_string(stored, "certificate"));
    gnutls_datum_t key = datum(json_member_string(stored, "key"));
    return certificate.size && key.size && gnutls_x509_crt_init(&authority) >= 0 &&
           gnutls_x509_privkey_init(&authority_key) >= 0 &&
           gnutls_x509_crt_import(authority, &certificate, GNUTLS_X509_FMT_PEM) >= 0 &&
           gnutls_x509_privkey_import(authority_key, &key, GNUTLS_X509_FMT_PEM) >= 0 &&
           gnutls_x509_crt_get_activation_time(authority) < time(NULL) &&
           gnutls_x509_crt_get_expiration_time(authority) > time(NULL) + LEAF_LIFE;
}

json_t *authority_create(GError **error)
{
    g_clear_pointer(&authority, gnutls_x509_crt_deinit);
    g_clear_pointer(&authority_key, gnutls_x509_privkey_deinit);
    g_autofree char *tag = text_random_hex(4);
    g_autofree char *name = g_strconcat("vmctl gateway ", tag, NULL);
    gnutls_datum_t certificate = {0};
    gnutls_datum_t key = {0};
    json_t *made = NULL;
    if ((authority_key = generate_key()) && gnutls_x509_crt_init(&authority) >= 0 &&
        describe(authority, authority_key, name, TRUE) && sign(authority) &&
        gnutls_x509_crt_export2(authority, GNUTLS_X509_FMT_PEM, &certificate) >= 0 &&
        gnutls_x509_privkey_export2(authority_key, GNUTLS_X509_FMT_PEM, &key) >= 0)
        made = json_pack("{ss# ss#}", "certificate", certificate.data, (int)certificate.size, "key",
                         key.data, (int)key.size);
    else
        error_set(error, VMCTL_ERROR_FAILED, "cannot make the VM's certificate authority");
    gnutls_free(certificate.data);
    gnutls_free(key.data);
    return made;
}

static gboolean name_host(gnutls_x509_crt_t certificate, const char *host)
{
    Address address;
    if (!address_parse(host, &address))
        return gnutls_x509_crt_set_subject_alt_name(certificate, GNUTLS_SAN_DNSNAME, host,
                                                    strlen(host), GNUTLS_FSAN_SET) >= 0;
    guint size = address_is_ipv4(&address) ? 4 : sizeof address.bytes;
    return gnutls_x509_crt_set_subject_alt_name(certificate, GNUTLS_SAN_IPADDRESS,
                                                address.bytes + sizeof address.bytes - size, size,
                                                GNUTLS_FSAN_SET) >= 0;
}

static void clear_leaf(gpointer data)
{
    g_clear_pointer(&((Leaf *)data)->credentials, gnutls_certificate_free_credentials);
}

static void release_leaf(gpointer leaf)
{
    g_atomic_rc_box_release_full(leaf, clear_leaf);
}

static Leaf *make_leaf(const char *host)
{
    g_auto(gnutls_x509_crt_t) certificate = NULL;
    Leaf *leaf = g_atomic_rc_box_new0(Leaf);
    leaf->made = time(NULL);
    if ((leaf_key || (leaf_key = generate_key())) && gnutls_x509_crt_init(&certificate) >= 0 &&
        describe(certificate, leaf_key, host, FALSE) && name_host(certificate, host) &&
        gnutls_x509_crt_set_key_purpose_oid(certificate, GNUTLS_KP_TLS_WWW_SERVER, 0) >= 0 &&
        sign(certificate) && gnutls_certificate_allocate_credentials(&leaf->credentials) >= 0 &&
        gnutls_certificate_set_x509_key(leaf->credentials, &certificate, 1, leaf_key) >= 0)
        return leaf;
    release_leaf(leaf);
    return NULL;
}

static Leaf *acquire_leaf(const char *host)
{
    SCOPED_LOCK(&lock);
    if (!leaves)
        leaves = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, release_leaf);
    Leaf *leaf = g_hash_table_lookup(leaves, host);
    if (!leaf || ABS(time(NULL) - leaf->made) > DAY) {
        if (!(leaf = make_leaf(host)))
            return NULL;
        if (g_hash_table_size(leaves) >= MAX_CACHED_LEAVES)
            g_hash_table_remove_all(leaves);
        g_hash_table_replace(leaves, g_strdup(host), leaf);
    }
    return g_atomic_rc_box_acquire(leaf);
}

int authority_accept(Stream *guest, const char *host)
{
    Leaf *leaf = acquire_leaf(host);
    if (!leaf || !stream_prepare_tls(
                     guest, &(StreamTls){GNUTLS_SERVER, leaf->credentials, leaf, release_leaf}))
        return GNUTLS_E_INTERNAL_ERROR;
    stream_offer_protocols(guest, TRUE);
    stream_set_deadline(guest, HANDSHAKE_TIMEOUT_MS);
    int code = stream_shake_hands(guest);
    stream_set_deadline(guest, -1);
    return code;
}
