/* Temporary files, which keep large documents and downloads out of memory. All those of one gateway
 * share a limit, so that a guest cannot fill the disk by leaving transfers unfinished. */
#pragma once

#include "common/error.h"
#include "gateway/http.h"

typedef struct Scratch Scratch;

/* It has no name unless it @may_be_kept. */
Scratch *scratch_new(const char *folder, gboolean may_be_kept, GError **error);
void scratch_free(Scratch *scratch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scratch, scratch_free)

/* These append. The first failure is remembered for scratch_finish(). */
void scratch_write(Scratch *scratch, const void *bytes, gsize length);
void scratch_print(Scratch *scratch, const char *format, ...) G_GNUC_PRINTF(2, 3);
void scratch_copy(Scratch *scratch, Scratch *from, goffset start, goffset end);

/* Ends the writing. What follows needs this to have succeeded. */
gboolean scratch_finish(Scratch *scratch, GError **error);

goffset scratch_size(const Scratch *scratch);
gsize scratch_read(Scratch *scratch, goffset offset, void *buffer, gsize size);
gboolean scratch_keep(Scratch *scratch, const char *path);

/* Takes over @scratch. */
HttpBody *scratch_into_body(Scratch *scratch);

/* Deletes what killed gateways have left in @folder. */
void scratch_sweep(const char *folder);
