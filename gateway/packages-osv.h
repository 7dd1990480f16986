/* Advisories in the OSV format, as lines of a malware index. */
#pragma once

#include "common/json.h"

typedef struct {
    GPtrArray *lines;
    GHashTable *advisories; /* the ID of each malware record seen, withdrawn or not */
    guint record_count;     /* of any kind */
    gint64 newest;          /* the latest "modified" among the advisories */
} OsvRecords;

void osv_records_init(OsvRecords *records);
void osv_records_clear(OsvRecords *records);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OsvRecords, osv_records_clear)

/* Reads a record's JSON file, a folder of them at any depth, or an archive of them. Ordinary
 * vulnerabilities are passed over. */
gboolean osv_records_read(OsvRecords *records, const char *path, GError **error);

gboolean osv_is_malware_id(const char *id);
