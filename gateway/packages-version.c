/* The order of versions. One that follows neither scheme still gets a place, so that comparing
 * never fails. */
#include "gateway/packages-name.h"

#include <string.h>

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static guint64 take_number(const char **text)
{
    char *end = (char *)*text;
    guint64 number = g_ascii_isdigit(**text) ? g_ascii_strtoull(*text, &end, 10) : 0;
    *text = end;
    return number;
}

/* Compares and passes over dotted numbers, of which missing ones count as 0. */
static int compare_releases(const char **a, const char **b)
{
    while (g_ascii_isdigit(**a) || g_ascii_isdigit(**b)) {
        guint64 left = take_number(a);
        guint64 right = take_number(b);
        if (left != right)
            return ORDER(left, right);
        *a += **a == '.' && g_ascii_isdigit((*a)[1]);
        *b += **b == '.' && g_ascii_isdigit((*b)[1]);
    }
    return 0;
}

static int compare_identifiers(const char *a, gsize a_length, const char *b, gsize b_length)
{
    gboolean a_is_number = strspn(a, G_CSET_DIGITS) >= a_length;
    gboolean b_is_number = strspn(b, G_CSET_DIGITS) >= b_length;
    if (a_is_number != b_is_number)
        return a_is_number ? -1 : 1;
    int order = a_is_number && a_length != b_length ? 0 : memcmp(a, b, MIN(a_length, b_length));
    return order ? order : ORDER(a_length, b_length);
}

static gboolean is_at_end(const char *text)
{
    return !*text || *text == '+';
}

static int compare_semver(const char *a, const char *b)
{
    int order = compare_releases(&a, &b);
    if (order || is_at_end(a) || is_at_end(b))
        return order ? order : is_at_end(a) - is_at_end(b);
    a += *a == '-';
    b += *b == '-';
    while (!order && !is_at_end(a) && !is_at_end(b)) {
        gsize a_length = strcspn(a, ".+");
        gsize b_length = strcspn(b, ".+");
        order = compare_identifiers(a, a_length, b, b_length);
        a += a_length + (a[a_length] == '.');
        b += b_length + (b[b_length] == '.');
    }
    return order ? order : is_at_end(b) - is_at_end(a);
}

/* What may follow a PEP 440 release, as numbers that sort it. */
enum { PHASE, PHASE_NUMBER, POST, DEV, SUFFIX_FIELDS };
enum { PHASE_DEV_ONLY, PHASE_ALPHA, PHASE_BETA, PHASE_CANDIDATE, PHASE_FINAL };

/* Returns what it could not read. */
static const char *read_suffix(const char *text, guint64 key[SUFFIX_FIELDS])
{
    /* A word stands before those that it starts with. */
    static const struct {
        const char *word;
        int field, phase;
    } words[] = {
        {"alpha", PHASE, PHASE_ALPHA},
        {"a", PHASE, PHASE_ALPHA},
        {"beta", PHASE, PHASE_BETA},
        {"b", PHASE, PHASE_BETA},
        {"preview", PHASE, PHASE_CANDIDATE},
        {"pre", PHASE, PHASE_CANDIDATE},
        {"rc", PHASE, PHASE_CANDIDATE},
        {"c", PHASE, PHASE_CANDIDATE},
        {"post", POST, 0},
        {"rev", POST, 0},
        {"r", POST, 0},
        {"dev", DEV, 0},
    };
    key[PHASE] = PHASE_FINAL;
    key[PHASE_NUMBER] = key[POST] = 0;
    key[DEV] = G_MAXUINT64;
    for (gsize i = 0; i < G_N_ELEMENTS(words); i++) {
        const char *word = text + strspn(text, "._-");
        if (word > text && g_ascii_isdigit(*word)) {
            key[POST] = take_number(&word) + 1;
            text = word;
            word += strspn(word, "._-");
        }
        if (g_ascii_strncasecmp(word, words[i].word, strlen(words[i].word)) != 0)
            continue;
        text = word + strlen(words[i].word);
        text += *text && strchr("._-", *text) && g_ascii_isdigit(text[1]);
        if (words[i].field == PHASE)
            key[PHASE] = words[i].phase;
        int field = words[i].field == PHASE ? PHASE_NUMBER : words[i].field;
        key[field] = take_number(&text) + (field == POST);
    }
    if (key[PHASE] == PHASE_FINAL && !key[POST] && key[DEV] != G_MAXUINT64)
        key[PHASE] = PHASE_DEV_ONLY;
    return is_at_end(text) ? "" : text;
}

static guint64 take_epoch(const char **text)
{
    const char *rest = *text;
    guint64 epoch = take_number(&rest);
    if (*rest != '!')
        return 0;
    *text = rest + 1;
    return epoch;
}

static int compare_pep440(const char *a, const char *b)
{
    guint64 a_epoch = take_epoch(&a);
    guint64 b_epoch = take_epoch(&b);
    int order = a_epoch != b_epoch ? ORDER(a_epoch, b_epoch) : compare_releases(&a, &b);
    guint64 a_key[SUFFIX_FIELDS], b_key[SUFFIX_FIELDS];
    a = read_suffix(a, a_key);
    b = read_suffix(b, b_key);
    for (int i = 0; i < SUFFIX_FIELDS && !order; i++)
        order = ORDER(a_key[i], b_key[i]);
    return order ? order : g_ascii_strcasecmp(a, b);
}

int package_version_compare(Ecosystem ecosystem, const char *a, const char *b)
{
    a += *a == 'v';
    b += *b == 'v';
    return ecosystem == ECOSYSTEM_NPM ? compare_semver(a, b) : compare_pep440(a, b);
}
