#include "guest/git-watch.h"

#include "guest/git-refs.h"
#include "guest/support.h"
#include "wire/git-sync.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_ONLYDIR)

typedef enum { NOWHERE, STORE, GIT_FOLDER, WORKTREES, REFS_TOP, REFS } Place;

typedef struct {
    char *path;
    Place place;
} Watch;

static int inotify = -1;
static Watch *watches; /* by watch descriptor */
static size_t watch_count;

/* What the folder @name within a folder of kind @outer is. */
static Place place_within(Place outer, const char *name)
{
    switch (outer) {
    case STORE:
    case WORKTREES:
        return GIT_FOLDER;
    case GIT_FOLDER:
        if (strcmp(name, "worktrees") == 0)
            return WORKTREES;
        return strcmp(name, "refs") == 0 ? REFS_TOP : NOWHERE;
    case REFS_TOP:
        return strcmp(name, "heads") == 0 || strcmp(name, "tags") == 0 ? REFS : NOWHERE;
    case REFS:
    case NOWHERE:
        break;
    }
    return outer;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as a ref's name, which PATH_MAX bounds. */
static void watch_tree(const char *outer, const char *name, Place place)
{
    scoped_memory char *path = guest_format("%s%s/", outer, name);
    int watch = place == NOWHERE ? -1 : inotify_add_watch(inotify, path, EVENTS);
    if (watch < 0)
        return;
    for (; watch_count <= (size_t)watch; watch_count++) {
        Watch *more = reallocarray(watches, watch_count + 1, sizeof *watches);
        if (!more)
            abort();
        watches = more;
        watches[watch_count] = (Watch){0};
    }
    free(watches[watch].path);
    watches[watch] = (Watch){strdup(path), place};

    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            watch_tree(path, entry->d_name, place_within(place, entry->d_name));
    }
    closedir(folder);
}

bool git_watch_start(void)
{
    if (mkdir(GIT_SYNC_STORE, 0700) == 0)
        chmod(GIT_SYNC_STORE, 01777);
    inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (inotify < 0)
        return guest_fail("cannot watch git's folders");
    watch_tree("", GIT_SYNC_STORE, STORE);
    return true;
}

int git_watch_fd(void)
{
    return inotify;
}

static bool matters(Place place, const char *name)
{
    if (place != GIT_FOLDER) {
        const char *dot = strrchr(name, '.');
        return !dot || strcmp(dot, ".lock") != 0;
    }
    const char *const names[] = {"HEAD", "packed-refs", GIT_SYNC_BUSY_MARKS};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

static bool take_event(const struct inotify_event *event)
{
    static uint32_t hosts_rename;
    if (event->mask & IN_Q_OVERFLOW) {
        watch_tree("", GIT_SYNC_STORE, STORE);
        return true;
    }
    if (!event->len || (size_t)event->wd >= watch_count)
        return false;
    Watch watch = watches[event->wd];
    if ((event->mask & IN_ISDIR) && (event->mask & (IN_CREATE | IN_MOVED_TO))) {
        Place place = place_within(watch.place, event->name);
        watch_tree(watch.path, event->name, place);
        if (place != NOWHERE)
            return true;
    }
    if ((event->mask & IN_MOVED_FROM) && strcmp(event->name, GIT_REFS_TEMPORARY) == 0)
        hosts_rename = event->cookie;
    if (event->cookie && event->cookie == hosts_rename)
        return false;
    /* Dropping an older stash changes no ref, but takes this lock. */
    return matters(watch.place, event->name) || strcmp(event->name, "stash.lock") == 0;
}

void git_watch_report(WireBuffer *to_host)
{
    char buffer[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
    bool changed = false;
    for (ssize_t count; inotify >= 0 && (count = read(inotify, buffer, sizeof buffer)) > 0;) {
        for (char *at = buffer; at < buffer + count;) {
            const struct inotify_event *event = (const void *)at;
            changed |= take_event(event);
            at += sizeof *event + event->len;
        }
    }
    if (changed)
        wire_put(to_host, (WireHeader){.type = WIRE_EVENT, .length = strlen(GIT_SYNC_EVENT)},
                 GIT_SYNC_EVENT);
}
