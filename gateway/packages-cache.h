/* The downloads that all of a user's VMs share.
 *
 * An entry is one file: a line of JSON with the facts that the registry gave, then the content.
 * Its name is a hash of the URL and of the credentials that fetched it, so a VM finds only what the
 * same request would get it from the registry. The least lately used go first. */
#pragma once

#include "common/json.h"
#include "gateway/http.h"

/* The caller frees the path. */
char *cache_entry_path(const char *folder, const char *url, const char *credentials);

/* The content, or NULL. *@facts is the caller's. */
HttpBody *cache_read(const char *path, json_t **facts);

/* Takes over @content, and returns a body that also stores it if it is read to its end with no
 * error. @limit is the size that the cache in @folder may have. */
HttpBody *cache_store(HttpBody *content, const char *folder, const char *path, const json_t *facts,
                      guint64 limit);

/* Takes over @content, and returns a body that fails before its last bytes unless it has @hash (as
 * in a Release), having called @on_mismatch. @data is freed with g_free(). */
HttpBody *body_verify(HttpBody *content, const char *hash, void (*on_mismatch)(void *data),
                      void *data);
