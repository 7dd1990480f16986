/* Decides which releases of one package a VM may have.
 *
 * The rules are the member "packages" of the gateway's configuration:
 *   "min_age"     seconds
 *   "allow"       approvals (packages-name.h), which waive the age and nothing else
 *   "feeds"       the malware indexes, as paths in the cache folder
 *   "ignored"     advisories that do not count
 *   "cache_size"  bytes
 *   "authorizations"  the header to send to a registry, by its URL */
#pragma once

#include "gateway/packages-listing.h"
#include "gateway/policy.h"

typedef enum {
    VERDICT_PASS,
    VERDICT_YOUNG,
    VERDICT_UNDATED,
    VERDICT_MALWARE,
} Verdict;

typedef struct Judge Judge;

/* Borrows @rules and @source's strings. NULL, with @denial set, if an index cannot be read. */
Judge *judge_new(const json_t *rules, const char *cache_folder, const Source *source,
                 Denial **denial);
void judge_free(Judge *judge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Judge, judge_free)

Verdict judge_release(const Judge *judge, const Release *release);

/* NULL if @release passes. */
Denial *judge_denial(const Judge *judge, const Release *release);

/* Whether the user has approved every version, or else @version, which may be NULL. */
gboolean judge_is_approved(const Judge *judge, const char *version);

/* "vmctl packages allow NAME[@VERSION]", as a shell needs it. The caller frees it. */
char *judge_remedy(const Judge *judge, const char *version);
