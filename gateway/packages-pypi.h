/* Reads a project's page in a Python package index, and writes it again without the files that a
 * VM may not have. Either side may be JSON (PEP 691) or HTML (PEP 503). */
#pragma once

#include "gateway/packages-judge.h"
#include "gateway/packages-scratch.h"

#define PYPI_JSON_TYPE "application/vnd.pypi.simple.v1+json"

typedef struct {
    Scratch *document;
    gboolean is_html;
    const char *url; /* that its links are relative to */
} PypiPage;

/* Adds every file to @listing. Unless @output is NULL, writes there the page of those that pass. */
gboolean pypi_page_filter(const PypiPage *page, Listing *listing, const Judge *judge,
                          Scratch *output, gboolean as_html, GError **error);

/* The HTML form, in packages-html.c. A file is an object as in the JSON form. */
typedef gboolean (*PypiFileFunc)(json_t *file, void *data, GError **error);
gboolean pypi_html_read(Scratch *document, PypiFileFunc on_file, void *data, GError **error);
void pypi_html_write(const json_t *file, Scratch *output);

/* The strongest of @hashes as ALGORITHM, @separator, HEX; or NULL. The caller frees it. */
char *pypi_best_hash(const json_t *hashes, char separator);
