#include "gateway/packages-json.h"

#include "common/json.h"
#include "common/text.h"

#include <yajl/yajl_parse.h>

#define MAX_NESTING 512
#define MAX_TOKEN_SIZE ((goffset)16 << 20) /* the parser holds a whole one */
#define MAX_TEXT_LENGTH 4096

typedef struct {
    char key[MAX_TEXT_LENGTH + 1];
    goffset after_key, start;
} Level;

typedef struct {
    yajl_handle parser;
    goffset chunk_start, last_token_end;
    guint depth, wanted_depth;
    Level levels[JSON_WALK_DEPTH];
    JsonVisitor visit;
    void *data;
    GError *error;
} Walk;

static goffset token_end(Walk *walk)
{
    walk->last_token_end = walk->chunk_start + (goffset)yajl_get_bytes_consumed(walk->parser);
    return walk->last_token_end;
}

static Level *current_level(Walk *walk)
{
    return walk->depth && walk->depth <= walk->wanted_depth ? &walk->levels[walk->depth - 1] : NULL;
}

static int end_value(Walk *walk, const char *text, gboolean is_object)
{
    goffset end = token_end(walk);
    const Level *level = current_level(walk);
    if (!level)
        return walk->depth || is_object ||
               error_set(&walk->error, VMCTL_ERROR_INVALID, "it is not a JSON object");
    JsonPlace place = {walk->depth, {NULL}, text, is_object, level->after_key, level->start, end};
    for (guint i = 0; i < JSON_WALK_DEPTH; i++)
        place.keys[i] = i < walk->depth ? walk->levels[i].key : "";
    return walk->visit(&place, walk->data, &walk->error);
}

static int on_null(void *walk)
{
    return end_value(walk, NULL, FALSE);
}

static int on_boolean(void *walk, int value)
{
    return on_null(walk);
}

static int on_number(void *walk, const char *text, size_t length)
{
    return on_null(walk);
}

/* A text that cannot be held, or that a NUL would cut short, is not passed on. */
static gboolean copy_text(char *copy, const unsigned char *text, size_t length)
{
    gboolean fits = length <= MAX_TEXT_LENGTH && !memchr(text, '\0', length);
    memcpy(copy, text, fits ? length : 0);
    copy[fits ? length : 0] = '\0';
    return fits;
}

static int on_string(void *walk, const unsigned char *text, size_t length)
{
    char copy[MAX_TEXT_LENGTH + 1];
    return end_value(walk, current_level(walk) && copy_text(copy, text, length) ? copy : NULL,
                     FALSE);
}

static int on_key(void *walk, const unsigned char *text, size_t length)
{
    goffset end = token_end(walk);
    Level *level = current_level(walk);
    if (level) {
        copy_text(level->key, text, length);
        level->after_key = end;
    }
    return TRUE;
}

static int on_open(void *data)
{
    Walk *walk = data;
    goffset start = token_end(walk) - 1;
    Level *level = current_level(walk);
    if (level)
        level->start = start;
    walk->depth++;
    if ((level = current_level(walk)))
        level->key[0] = '\0';
    return walk->depth <= MAX_NESTING ||
           error_set(&walk->error, VMCTL_ERROR_INVALID, "it is nested too deeply");
}

static int on_object_end(void *walk)
{
    ((Walk *)walk)->depth--;
    return end_value(walk, NULL, TRUE);
}

static int on_array_end(void *walk)
{
    ((Walk *)walk)->depth--;
    return on_null(walk);
}

static yajl_status feed(Walk *walk, Scratch *document)
{
    unsigned char chunk[64 << 10];
    char start[8] = "";
    gsize count = scratch_read(document, 0, start, sizeof start - 1);
    walk->chunk_start = count ? text_skip_byte_order_mark(start) - start : 0;
    while ((count = scratch_read(document, walk->chunk_start, chunk, sizeof chunk))) {
        yajl_status status = yajl_parse(walk->parser, chunk, count);
        if (status != yajl_status_ok)
            return status;
        walk->chunk_start += (goffset)count;
        if (walk->chunk_start - walk->last_token_end > MAX_TOKEN_SIZE) {
            error_set(&walk->error, VMCTL_ERROR_INVALID, "one of its values is too long");
            return yajl_status_error;
        }
    }
    return yajl_complete_parse(walk->parser);
}

gboolean json_walk(Scratch *document, guint depth, JsonVisitor visit, void *data, GError **error)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = on_null,
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_open,
        .yajl_map_key = on_key,
        .yajl_end_map = on_object_end,
        .yajl_start_array = on_open,
        .yajl_end_array = on_array_end,
    };
    Walk walk = {.wanted_depth = depth, .visit = visit, .data = data};
    walk.parser = yajl_alloc(&callbacks, NULL, &walk);
    /* Old packages have descriptions that are not UTF-8, and clients take them. */
    yajl_config(walk.parser, yajl_dont_validate_strings, 1);
    yajl_status status = feed(&walk, document);
    yajl_free(walk.parser);
    if (walk.error) {
        g_propagate_error(error, walk.error);
        return FALSE;
    }
    return status == yajl_status_ok ||
           error_set(error, VMCTL_ERROR_INVALID, "it is not valid JSON");
}

void json_write_key(Scratch *output, const char *key, gboolean *is_first)
{
    g_autofree char *valid = g_utf8_make_valid(key, -1);
    json_auto_t *string = json_string(valid);
    g_autofree char *quoted = json_dumps(string, JSON_ENCODE_ANY);
    scratch_write(output, ",", !*is_first);
    scratch_write(output, quoted, strlen(quoted));
    *is_first = FALSE;
}
