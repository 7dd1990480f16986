#include "tui/list.h"

#include "common/format.h"
#include "core/vm-monitor.h"
#include "tui/job.h"

#define BARS 5
#define MARK_WIDTH 2
#define MEMORY_FLOOR ((gint64)512 << 20) /* the least that a full bar stands for */

typedef struct {
    const char *heading;
    int width, from_width; /* it is left out of a list narrower than the second */
    char *(*format)(json_t *status);
    gint64 (*rank)(json_t *status); /* the highest comes first */
} Column;

static GPtrArray *rows;
static json_t *statuses;
static char *selected_id;
static int selected, top;
static gsize sort_column;
static Box area;

const char *list_state(json_t *status)
{
    return json_member_bool(status, "unresponsive") ? "frozen"
                                                    : json_member_string(status, "state");
}

Style list_style_of(const char *word)
{
    static const char *const good[] = {"running", "pass", "allowed", NULL};
    static const char *const bad[] = {"crashed", "frozen", "breach", "blocked", "denied", NULL};
    static const char *const quiet[] = {"stopped", "hibernated", NULL};
    return !word || g_strv_contains(quiet, word) ? STYLE_FAINT
           : g_strv_contains(good, word)         ? STYLE_GOOD
           : g_strv_contains(bad, word)          ? STYLE_BAD
                                                 : STYLE_WARNING;
}

static gint64 rank_cpu(json_t *status)
{
    json_t *history = json_object_get(status, "cpu_history");
    return json_integer_value(json_array_get(history, json_array_size(history) - 1));
}

static gint64 rank_memory(json_t *status)
{
    return json_member_int(status, "memory_used");
}

static gint64 rank_disk(json_t *status)
{
    return json_member_int(status, "disk_used");
}

static gint64 rank_state(json_t *status)
{
    return 2 * (json_array_size(json_object_get(status, "needs")) > 0) +
           (list_style_of(list_state(status)) != STYLE_FAINT);
}

static gint64 rank_alike(json_t *status)
{
    return 0;
}

static char *format_name(json_t *status)
{
    return json_member_dup_bytes(status, "name");
}

static char *format_state(json_t *status)
{
    return g_strdup(list_state(status));
}

char *list_format_branch(json_t *status)
{
    json_t *project = json_object_get(status, "project");
    g_autofree char *branch = json_member_dup_bytes(project, "branch");
    int changes = (int)json_member_int(project, "changes");
    return changes ? g_strdup_printf("%s +%d", branch ?: "(detached)", changes) : g_strdup(branch);
}

char *list_format_cpu(json_t *status, int bars)
{
    json_t *history = json_object_get(status, "cpu_history");
    g_autofree char *line = screen_sparkline(history, bars, 100);
    return json_array_size(history) ? g_strdup_printf("%3d%% %s", (int)rank_cpu(status), line)
                                    : NULL;
}

char *list_format_memory(json_t *status, int bars)
{
    g_autofree char *used = format_member_size(status, "memory_used");
    g_autofree char *line =
        screen_sparkline(json_object_get(status, "memory_history"), bars, MEMORY_FLOOR);
    return rank_memory(status) ? g_strdup_printf("%4s %s", used, line) : NULL;
}

static char *format_cpu(json_t *status)
{
    return list_format_cpu(status, BARS);
}

static char *format_memory(json_t *status)
{
    return list_format_memory(status, BARS);
}

static char *format_disk(json_t *status)
{
    return format_member_size(status, "disk_used");
}

char *list_format_traffic(json_t *status)
{
    json_t *traffic = json_object_get(json_object_get(status, "network"), "traffic");
    g_autofree char *received = format_member_size(traffic, "received");
    g_autofree char *sent = format_member_size(traffic, "sent");
    return traffic ? g_strdup_printf("↓%s ↑%s", received, sent) : NULL;
}

static char *format_ports(json_t *status)
{
    GString *text = g_string_new(NULL);
    gsize index;
    json_t *port;
    json_array_foreach (json_object_get(status, "published"), index, port)
        g_string_append_printf(text, "%s%d", index ? "," : "", (int)json_integer_value(port));
    return g_string_free(text, FALSE);
}

static char *format_check(json_t *status)
{
    json_t *check = json_object_get(status, "check");
    const char *result = json_member_string(check, "result");
    if (g_strcmp0(result, "pass") == 0 && json_member_bool(check, "stale"))
        return g_strdup("stale");
    return g_strdup(g_strcmp0(result, "inconclusive") == 0 ? "unsure" : result);
}

static char *format_base(json_t *status)
{
    return g_strdup(json_member_bool(status, "outdated") ? "old" : NULL);
}

static char *format_folder(json_t *status)
{
    return format_member_path(status, "folder");
}

/* The last takes the room that is left. */
static const Column columns[] = {
    {"NAME", 14, 0, format_name, rank_alike},
    {"STATE", 10, 0, format_state, rank_state},
    {"BRANCH", 13, 0, list_format_branch, NULL},
    {"CPU", 10, 60, format_cpu, rank_cpu},
    {"MEMORY", 10, 70, format_memory, rank_memory},
    {"DISK", 5, 82, format_disk, rank_disk},
    {"TRAFFIC", 11, 94, list_format_traffic, NULL},
    {"PORTS", 5, 100, format_ports, NULL},
    {"CHECK", 6, 0, format_check, NULL},
    {"BASE", 4, 0, format_base, NULL},
    {"REPOSITORY", 0, 112, format_folder, NULL},
};

GString *list_filter(void)
{
    static GString *filter;
    if (!filter)
        filter = g_string_new(NULL);
    return filter;
}

static gboolean passes_filter(json_t *status)
{
    if (!list_filter()->len)
        return TRUE;
    g_autofree char *folder = format_folder(status);
    g_autofree char *branch = list_format_branch(status);
    g_autofree char *words = g_strjoin("\n", json_member_string(status, "name") ?: "",
                                       list_state(status), folder, branch, NULL);
    g_autofree char *valid = g_utf8_make_valid(words, -1);
    g_autofree char *folded = g_utf8_casefold(valid, -1);
    g_autofree char *wanted = g_utf8_casefold(list_filter()->str, -1);
    return strstr(folded, wanted) != NULL;
}

static int compare_rows(const void *one, const void *other)
{
    json_t *first = *(json_t *const *)one;
    json_t *second = *(json_t *const *)other;
    gint64 lead = columns[sort_column].rank(second) - columns[sort_column].rank(first);
    if (lead)
        return lead > 0 ? 1 : -1;
    return g_strcmp0(json_member_string(first, "name"), json_member_string(second, "name"))
               ?: g_strcmp0(json_member_string(first, "id"), json_member_string(second, "id"));
}

guint list_update(void)
{
    g_clear_pointer(&rows, g_ptr_array_unref);
    json_decref(statuses);
    statuses = vm_monitor_statuses();
    rows = g_ptr_array_new();
    gsize index;
    json_t *status;
    json_array_foreach (statuses, index, status) {
        if (passes_filter(status))
            g_ptr_array_add(rows, status);
    }
    g_ptr_array_sort(rows, compare_rows);
    selected = MAX(0, MIN(selected, (int)rows->len - 1));
    for (guint i = 0; selected_id && i < rows->len; i++) {
        if (g_strcmp0(json_member_string(rows->pdata[i], "id"), selected_id) == 0)
            selected = (int)i;
    }
    if (vm_monitor_is_complete())
        list_move(0);
    return (guint)json_array_size(statuses);
}

json_t *list_selected(void)
{
    return rows && rows->len ? rows->pdata[selected] : NULL;
}

void list_select(const char *id)
{
    g_free(selected_id);
    selected_id = g_strdup(id);
    vm_monitor_favour(id);
}

void list_move(int count)
{
    selected = MAX(0, MIN(selected + count, (int)rows->len - 1));
    if (rows->len)
        list_select(json_member_string(list_selected(), "id"));
}

void list_sort_by_next(void)
{
    do
        sort_column = (sort_column + 1) % G_N_ELEMENTS(columns);
    while (!columns[sort_column].rank);
}

static int width_of(const Column *column)
{
    return area.width < column->from_width ? 0 : column->width ?: area.width;
}

static int room_of(const Column *column)
{
    return width_of(column) ? width_of(column) + 1 : 0;
}

void list_click(int y, int x)
{
    if (y > area.y && y < area.y + area.height && top + y - area.y - 1 < (int)rows->len)
        list_move(top + y - area.y - 1 - selected);
    x -= area.x + MARK_WIDTH;
    for (gsize i = 0; y == area.y && i < G_N_ELEMENTS(columns); x -= room_of(&columns[i++])) {
        if (x >= 0 && x < width_of(&columns[i]) && columns[i].rank)
            sort_column = i;
    }
}

static Style style_of_cell(const Column *column, json_t *status, const char *text)
{
    if (column->format == format_state || column->format == format_check ||
        column->format == format_base)
        return list_style_of(text);
    if (column->format == format_cpu || column->format == format_memory)
        return STYLE_ACCENT;
    return list_style_of(list_state(status)) == STYLE_FAINT ? STYLE_FAINT : STYLE_PLAIN;
}

/* The headings, if @status is NULL. */
static void draw_row(int y, json_t *status, gboolean is_selected)
{
    if (is_selected)
        screen_fill(y, area.x - 1, area.width + 2, STYLE_SELECTED, " ");
    const char *mark = json_array_size(json_object_get(status, "needs"))       ? "!"
                       : status && job_count(json_member_string(status, "id")) ? "…"
                                                                               : NULL;
    screen_text(y, area.x, 1, is_selected ? STYLE_SELECTED : STYLE_WARNING, mark);
    int x = MARK_WIDTH;
    for (gsize i = 0; i < G_N_ELEMENTS(columns); x += room_of(&columns[i++])) {
        const Column *column = &columns[i];
        g_autofree char *text = status ? column->format(status) : g_strdup(column->heading);
        Style style = is_selected        ? STYLE_SELECTED
                      : status           ? style_of_cell(column, status, text)
                      : i == sort_column ? STYLE_ACCENT
                                         : STYLE_FAINT;
        screen_text(y, area.x + x, MIN(width_of(column), area.width - x), style, text);
    }
}

void list_draw(Box box, gboolean has_focus)
{
    g_autofree char *order = g_ascii_strdown(columns[sort_column].heading, -1);
    g_autofree char *title =
        list_filter()->len
            ? g_strdup_printf("%u of %zu VMs with '%s', by %s", rows->len,
                              json_array_size(statuses), list_filter()->str, order)
            : g_strdup_printf("%u VM%s, by %s", rows->len, rows->len == 1 ? "" : "s", order);
    area = screen_frame(box, title, has_focus);
    int height = area.height - 1;
    top = MAX(0, MIN(CLAMP(top, selected - height + 1, selected), (int)rows->len - height));
    draw_row(area.y, NULL, FALSE);
    for (int row = 0; row < height && top + row < (int)rows->len; row++)
        draw_row(area.y + 1 + row, rows->pdata[top + row], top + row == selected);
}
