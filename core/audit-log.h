/* The file that holds a VM's audit log. docs/audit.md describes its lines.
 *
 * A guest can cause some kinds of event without end, so the lines belong to two hash chains, each
 * with its own share of the file. A chain that outgrows its share loses its older half, and the
 * file's first line then holds the hash at which it resumes. The other chain is left whole.
 *
 * No chain shows that its end was cut off, so a second, small file remembers where the log ended.
 * Only the supervisor writes. */
#pragma once

#include "common/json.h"

#define AUDIT_LOG_FILE "audit.jsonl"
#define AUDIT_CHAIN_LIMIT ((gsize)4 << 20)

typedef enum { AUDIT_LASTING, AUDIT_PASSING, AUDIT_CHAINS } AuditChain;

typedef struct AuditLog AuditLog;

/* Opens or begins the log in a VM's @folder. @chain_limit is in bytes. */
AuditLog *audit_log_open(const char *folder, gsize chain_limit, GError **error);
void audit_log_free(AuditLog *log);

/* Borrows @details. Returns the event's number, or 0 if the disk would not take it, which the next
 * event then says. */
gint64 audit_log_append(AuditLog *log, AuditChain chain, const char *kind, json_t *details);

/* Notes where the log ends now, if that has changed. */
void audit_log_mark_end(AuditLog *log);

/* {events, dropped, lasting, passing}, the last two being the newest hashes; or NULL, with the
 * first line that is not as it was written. */
json_t *audit_log_verify(const char *folder, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(AuditLog, audit_log_free)
