#include "tui/detail.h"

#include "core/vm-monitor.h"
#include "tui/tabs.h"

#define SHORT_NAME 3

/* One tab's data for one VM. One that is replaced while it fetches is freed when that ends. */
typedef struct {
    char *id;
    const Tab *tab;
    TabMemory memory;
    json_t *data, *fetched;
    GError *error, *fetch_error;
    gint64 fetched_at;
    gboolean is_fetching, is_stale;
} Source;

static Source *source;
static int tab_index, top, cursor; /* the cursor is a line, or -1 */
static gboolean is_at_end, has_had_item;
static json_t *item;
static Page *page;
static Box area;
static int tab_ends[TAB_COUNT];

static void source_free(Source *old)
{
    g_clear_pointer(&old->memory.reader, audit_reader_free);
    json_decref(old->memory.kept);
    json_decref(old->data);
    g_clear_error(&old->error);
    g_free(old->id);
    g_free(old);
}

static gboolean on_fetched(void *data)
{
    Source *done = data;
    if (!json_equal(done->data, done->fetched))
        screen_invalidate();
    done->is_fetching = FALSE;
    done->fetched_at = g_get_monotonic_time();
    json_decref(done->data);
    g_clear_error(&done->error);
    done->data = g_steal_pointer(&done->fetched);
    done->error = g_steal_pointer(&done->fetch_error);
    if (done != source)
        source_free(done);
    else if (done->is_stale)
        detail_refresh();
    return G_SOURCE_REMOVE;
}

static void *fetch(void *data)
{
    Source *wanted = data;
    g_autoptr(Vm) vm = vm_open(wanted->id, &wanted->fetch_error);
    if (vm)
        wanted->fetched = wanted->tab->fetch(vm, &wanted->memory, &wanted->fetch_error);
    g_idle_add(on_fetched, wanted);
    return NULL;
}

void detail_refresh(void)
{
    if (!source || !source->tab->fetch)
        return;
    source->is_stale = source->is_fetching;
    if (!source->is_fetching) {
        source->is_fetching = TRUE;
        g_thread_unref(g_thread_new("fetch", fetch, source));
    }
}

static gboolean refresh_if_due(void *unused)
{
    gint64 age = source ? g_get_monotonic_time() - source->fetched_at : 0;
    if (source && !source->is_fetching &&
        age + G_TIME_SPAN_SECOND / 2 > source->tab->period_seconds * G_TIME_SPAN_SECOND)
        detail_refresh();
    return G_SOURCE_CONTINUE;
}

static void follow(const char *id)
{
    static guint timer;
    if (!timer)
        timer = g_timeout_add_seconds(1, refresh_if_due, NULL);
    if (source && g_strcmp0(source->id, id) == 0 && source->tab == &tabs[tab_index])
        return;
    if (source && !source->is_fetching)
        source_free(source);
    source = id ? g_new0(Source, 1) : NULL;
    g_clear_pointer(&item, json_decref);
    top = 0;
    has_had_item = FALSE;
    is_at_end = tabs[tab_index].follows_end;
    if (source) {
        source->id = g_strdup(id);
        source->tab = &tabs[tab_index];
        detail_refresh();
    }
}

static json_t *item_at(int line)
{
    gboolean exists = page && line >= 0 && line < (int)page->lines->len;
    return exists ? ((Line *)page->lines->pdata[line])->item : NULL;
}

static void set_cursor(int line)
{
    json_decref(item);
    item = json_incref(item_at(line));
    cursor = item ? line : -1;
    has_had_item = has_had_item || item;
}

/* When its item goes, the cursor takes no other by itself: the guest decides what comes and goes,
 * and must not be able to slip another host under a key that is about to be pressed. */
static void find_cursor(void)
{
    int line = 0;
    for (; line < (int)page->lines->len; line++) {
        json_t *key = json_object_get(item_at(line), "key");
        if (key && (!has_had_item || json_equal(key, json_object_get(item, "key"))))
            break;
    }
    set_cursor(line);
}

static void draw_tabs(Box box)
{
    int names = 0;
    for (int i = 0; i < TAB_COUNT; i++)
        names += (int)strlen(tabs[i].name) + 1;
    gboolean has_numbers = names + 3 * TAB_COUNT <= box.width;
    gboolean has_gaps = names + TAB_COUNT - 2 <= box.width;
    int x = box.x - 1;
    for (int i = 0; i < TAB_COUNT; i++) {
        gboolean is_current = i == tab_index;
        int length = is_current || names <= box.width ? G_MAXINT : SHORT_NAME;
        g_autofree char *label = has_numbers ? g_strdup_printf(" %d %s ", i + 1, tabs[i].name)
                                             : g_strdup_printf(" %.*s ", length, tabs[i].name);
        x += screen_text(box.y, x, box.x + box.width + 1 - x,
                         is_current ? STYLE_SELECTED : STYLE_FAINT, label);
        x -= !has_gaps && !is_current && i + 1 != tab_index;
        tab_ends[i] = x;
    }
}

void detail_draw(Box box, json_t *status, gboolean has_focus)
{
    follow(json_member_string(status, "id"));
    area = screen_frame(box, json_member_string(status, "name"), has_focus);
    draw_tabs(area);
    int heading = area.height >= 14 ? 2 : 1;
    Box body = {area.y + heading, area.x, area.height - heading, area.width};
    area = body;
    g_clear_pointer(&page, page_free);
    page = page_new(area.width);
    if (!source)
        page_text(page, NULL, 0, STYLE_FAINT, "No VM matches. Esc clears the filter.");
    else if (source->error)
        page_text(page, NULL, 0, STYLE_BAD, source->error->message);
    else if (source->data || !source->tab->fetch)
        source->tab->compose(page, status, source->data);
    else
        page_text(page, NULL, 0, STYLE_FAINT, "Loading…");
    if (source && source->data && tab_index == tab_find("network"))
        vm_monitor_acknowledge_denials(source->id);

    find_cursor();
    int last_top = MAX(0, (int)page->lines->len - area.height);
    top = is_at_end ? last_top : CLAMP(top, 0, last_top);
    for (int row = 0; row < area.height && top + row < (int)page->lines->len; row++)
        line_draw(page->lines->pdata[top + row], area.y + row, area, top + row == cursor);
    if (top < last_top)
        screen_text(box.y + box.height - 1, box.x + box.width - 10, 8, STYLE_FAINT, " ↓ more ");
}

int detail_tab(void)
{
    return tab_index;
}

void detail_show_tab(int index)
{
    tab_index = (index + TAB_COUNT) % TAB_COUNT;
    g_clear_pointer(&item, json_decref);
    has_had_item = FALSE;
}

static gboolean is_visible(int line)
{
    return line >= top && line < top + area.height;
}

/* Goes to the next item if that is on the screen or just off it, and otherwise scrolls. */
static void step(int direction)
{
    int line = is_visible(cursor) ? cursor + direction
               : direction > 0    ? top
                                  : top + area.height - 1;
    while (is_visible(line) && !item_at(line))
        line += direction;
    if (!is_visible(line))
        top = CLAMP(top + direction, 0, MAX(0, (int)page->lines->len - area.height));
    if (item_at(line))
        set_cursor(line);
}

void detail_move(int rows)
{
    if (!page)
        return;
    for (int i = 0; i < MIN(ABS(rows), (int)page->lines->len); i++)
        step(rows > 0 ? 1 : -1);
    is_at_end = tabs[tab_index].follows_end && top + area.height >= (int)page->lines->len;
}

void detail_click(int y, int x)
{
    if (y >= area.y && item_at(top + y - area.y))
        set_cursor(top + y - area.y);
    for (int i = 0; y < area.y && i < TAB_COUNT; i++) {
        if (x < tab_ends[i]) {
            detail_show_tab(i);
            return;
        }
    }
}

json_t *detail_item(void)
{
    return is_visible(cursor) ? item : NULL;
}
