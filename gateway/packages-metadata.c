#include "gateway/packages-metadata.h"

#include "gateway/control.h"
#include "gateway/packages-npm.h"
#include "gateway/packages-pypi.h"
#include "gateway/scoped-lock.h"

#define MAX_DOCUMENT_SIZE ((goffset)512 << 20)
#define MAX_READERS 4 /* documents whose tables are in memory at once */
#define MAX_REPORTED_HELD 3

static const char *const accepted_types[ECOSYSTEM_COUNT] = {
    "application/json",
    PYPI_JSON_TYPE ", application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"};

/* Metadata as the registry sent it. */
typedef struct {
    Scratch *content;
    char *url, *type;
} Document;

static void document_clear(Document *document)
{
    g_clear_pointer(&document->content, scratch_free);
    g_free(document->url);
    g_free(document->type);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Document, document_clear)

static GMutex readers_lock;
static GCond reader_left;
static guint reader_count;

/* Reading waits on nothing but the processor, so no guest or registry can keep a turn. */
static void begin_reading(void)
{
    SCOPED_LOCK(&readers_lock);
    while (reader_count == MAX_READERS)
        g_cond_wait(&reader_left, &readers_lock);
    reader_count++;
}

static void end_reading(void)
{
    SCOPED_LOCK(&readers_lock);
    reader_count--;
    g_cond_signal(&reader_left);
}

static gboolean spool(HttpBody *body, Scratch *content, GError **error)
{
    char chunk[32 << 10];
    gssize count = 0;
    while (body && (count = body->read(body, chunk, sizeof chunk, error)) > 0) {
        scratch_write(content, chunk, count);
        if (scratch_size(content) > MAX_DOCUMENT_SIZE)
            return error_set(error, VMCTL_ERROR_INVALID, "it is too large");
    }
    return count == 0 && scratch_finish(content, error);
}

/* Returns what to answer instead, if anything. Clients try again after a 502. */
static HttpResponse *fetch_document(const Inquiry *inquiry, const Source *source, const char *url,
                                    Document *document)
{
    g_autoptr(HttpResponse) response =
        inquiry_fetch(inquiry, "GET", url, accepted_types[source->ecosystem], &document->url);
    if (response->status >= 400)
        return g_steal_pointer(&response);
    g_autoptr(GError) error = NULL;
    document->type = g_strdup(http_headers_get(response->headers, "Content-Type") ?: "text/html");
    if (response->status != 200 || !http_response_decode(response))
        error_set(&error, VMCTL_ERROR_INVALID, "its status or encoding was not asked for");
    else if ((document->content = scratch_new(GATEWAY_CACHE_FOLDER, FALSE, &error)) &&
             spool(response->body, document->content, &error))
        return NULL;
    g_autofree char *text = g_strdup_printf("vmctl could not fetch the metadata of %s: %s",
                                            source->name, error->message);
    HttpResponse *failure = http_response_new_text(502, "%s\n", text);
    failure->phrase = g_steal_pointer(&text);
    return failure;
}

static PypiPage page_of(const Document *document)
{
    return (PypiPage){document->content, !strstr(document->type, "json"), document->url};
}

Source listing_source(const Listing *listing)
{
    return (Source){listing->registry, listing->ecosystem, listing->name, NULL};
}

static gboolean read_listing(const Document *document, Listing *listing, GError **error)
{
    PypiPage page = page_of(document);
    if (listing->ecosystem == ECOSYSTEM_PYPI)
        return pypi_page_filter(&page, listing, NULL, NULL, FALSE, error);
    g_autoptr(Packument) packument = packument_read(document->content, listing, error);
    return packument != NULL;
}

Listing *metadata_list(const Inquiry *inquiry, const Source *source, HttpResponse **answer,
                       GError **error)
{
    g_autofree char *url = source_metadata_url(source);
    g_auto(Document) document = {0};
    if ((*answer = fetch_document(inquiry, source, url, &document)))
        return NULL;
    g_autoptr(Listing) listing = listing_new(source);
    begin_reading();
    gboolean is_read = read_listing(&document, listing, error);
    end_reading();
    if (!is_read)
        return NULL;
    listing_remember(source, listing);
    return g_steal_pointer(&listing);
}

/* One document on its way to the guest. */
typedef struct {
    const Inquiry *inquiry;
    const Route *route;
    Document document;
    Listing *listing;
    Judge *judge;
    Scratch *output;
    const char *type;
    Denial *denial;
    gboolean is_missing;
} Serving;

static void serving_clear(Serving *serving)
{
    document_clear(&serving->document);
    g_clear_pointer(&serving->judge, judge_free);
    g_clear_pointer(&serving->listing, listing_unref);
    g_clear_pointer(&serving->output, scratch_free);
    g_clear_pointer(&serving->denial, denial_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Serving, serving_clear)

static const Source *asked_source(const Route *route)
{
    return &g_array_index(route->sources, Source, 0);
}

static gboolean make_judge(Serving *serving)
{
    Source source = listing_source(serving->listing);
    serving->judge =
        judge_new(serving->inquiry->rules, GATEWAY_CACHE_FOLDER, &source, &serving->denial);
    return serving->judge != NULL;
}

static gboolean filter_npm(Serving *serving, GError **error)
{
    g_autoptr(Packument) packument =
        packument_read(serving->document.content, serving->listing, error);
    if (!make_judge(serving) || !packument)
        return FALSE;
    packument_filter(packument, serving->judge);
    serving->type = "application/json";
    if (serving->route->kind == ROUTE_VERSION) {
        const Release *release = packument_find(packument, asked_source(serving->route)->version);
        serving->is_missing = !release;
        if (release && !(serving->denial = judge_denial(serving->judge, release)))
            packument_write_version(packument, release, serving->output);
        return TRUE;
    }
    gboolean abbreviated =
        strstr(inquiry_header(serving->inquiry, "Accept"), NPM_ABBREVIATED_TYPE) != NULL;
    if (abbreviated)
        serving->type = NPM_ABBREVIATED_TYPE;
    packument_write(packument, abbreviated, serving->output);
    return TRUE;
}

static gboolean filter_pypi(Serving *serving, GError **error)
{
    PypiPage page = page_of(&serving->document);
    gboolean as_html = !strstr(inquiry_header(serving->inquiry, "Accept"), PYPI_JSON_TYPE);
    serving->type = as_html ? "text/html; charset=utf-8" : PYPI_JSON_TYPE;
    return make_judge(serving) && pypi_page_filter(&page, serving->listing, serving->judge,
                                                   serving->output, as_html, error);
}

static int compare_latest_first(gconstpointer a, gconstpointer b)
{
    const Release *left = *(const Release *const *)a;
    const Release *right = *(const Release *const *)b;
    if (left->published != right->published)
        return left->published < right->published ? 1 : -1;
    return left < right ? 1 : -1;
}

/* A resolver only says that it finds no such version, so the supervisor is told why. An empty
 * document would say even less, and becomes a denial. */
static void explain_hidden(Serving *serving)
{
    GArray *releases = serving->listing->releases;
    g_autoptr(GPtrArray) hidden = g_ptr_array_new();
    for (guint i = 0; i < releases->len; i++) {
        if (judge_release(serving->judge, &g_array_index(releases, Release, i)) != VERDICT_PASS)
            g_ptr_array_add(hidden, &g_array_index(releases, Release, i));
    }
    g_ptr_array_sort(hidden, compare_latest_first);
    if (hidden->len && hidden->len == releases->len) {
        serving->denial = serving->denial ?: judge_denial(serving->judge, hidden->pdata[0]);
        return;
    }
    const char *last = "";
    for (guint i = 0, count = 0; i < hidden->len && count < MAX_REPORTED_HELD; i++) {
        const Release *release = hidden->pdata[i];
        if (g_str_equal(release->version, last))
            continue;
        g_autoptr(Denial) denial = judge_denial(serving->judge, release);
        control_emit("package-held", json_pack("{ss ss ss ss ss*}", "ecosystem",
                                               ecosystem_name(serving->listing->ecosystem), "name",
                                               serving->listing->name, "version", release->version,
                                               "reason", denial->reason, "remedy", denial->remedy));
        last = release->version;
        count++;
    }
}

static void filter(Serving *serving)
{
    const Source *source = asked_source(serving->route);
    g_autoptr(GError) error = NULL;
    serving->listing = listing_new(source);
    if (source->ecosystem == ECOSYSTEM_NPM ? filter_npm(serving, &error)
                                           : filter_pypi(serving, &error)) {
        listing_remember(source, serving->listing);
        explain_hidden(serving);
    } else if (!serving->denial && judge_is_approved(serving->judge, NULL) &&
               serving->route->kind == ROUTE_METADATA) {
        /* Downloads are still checked for malware. */
        scratch_free(serving->output);
        serving->output = g_steal_pointer(&serving->document.content);
        serving->type = serving->document.type;
    } else if (!serving->denial) {
        serving->denial =
            denial_new(judge_remedy(serving->judge, NULL),
                       "the metadata of %s cannot be checked: %s", source->name, error->message);
    }
}

HttpResponse *metadata_serve(const Inquiry *inquiry, const Route *route)
{
    const Source *source = asked_source(route);
    g_auto(Serving) serving = {.inquiry = inquiry, .route = route};
    /* Registries differ in which spellings of a scoped name they take, and the client knows. */
    g_autofree char *url = route->kind == ROUTE_METADATA && source->ecosystem == ECOSYSTEM_NPM
                               ? inquiry_url(inquiry)
                               : source_metadata_url(source);
    HttpResponse *response = fetch_document(inquiry, source, url, &serving.document);
    if (response)
        return response;

    g_autoptr(GError) error = NULL;
    if ((serving.output = scratch_new(GATEWAY_CACHE_FOLDER, FALSE, &error))) {
        begin_reading();
        filter(&serving);
        end_reading();
    }
    if (serving.denial)
        return exchange_refuse(inquiry->exchange, g_steal_pointer(&serving.denial));
    if (serving.is_missing)
        return http_response_new_text(404, "%s has no version %s\n", source->name, source->version);
    if (!serving.output || !scratch_finish(serving.output, &error))
        return exchange_refuse(inquiry->exchange, denial_new(NULL, "%s", error->message));
    response =
        http_response_new(200, serving.type, scratch_into_body(g_steal_pointer(&serving.output)));
    /* An approval must count at the next try. */
    http_headers_add(response->headers, "Cache-Control", "no-cache");
    http_headers_add(response->headers, "Vary", "Accept");
    return response;
}
