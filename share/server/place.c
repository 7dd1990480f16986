#include "share/server/place.h"

#include "share/beneath.h"

#include <errno.h>
#include <fcntl.h>

void place_clear(Place *place)
{
    fd_clear(&place->folder);
}

int place_refresh(Place *place)
{
    int failure =
        place->folder < 0 ? ENOENT : status_read(place->folder, place->name, &place->status);
    place->exists = failure == 0;
    return failure;
}

static int open_host_folder(Place *place)
{
    place->folder = beneath_open_parent(place->export->host_fd, place->path, 0);
    if (place->folder < 0)
        return beneath_means_gone(errno) ? ESTALE : errno;
    struct statx status;
    if (place->parent &&
        (status_read(place->folder, "", &status) != 0 || !node_is(place->parent, &status)))
        return ESTALE;
    return 0;
}

static int resolve(Place *place, Export *export, Node *parent)
{
    place->export = export;
    place->parent = parent;
    place->name = parent ? beneath_name(place->path) : ".";
    place->class = share_rules_classify(export->rules, place->path);

    int failure = 0;
    if (!place_is_private(place)) {
        failure = open_host_folder(place);
    } else {
        place->folder = beneath_open_parent(export->private_fd, place->path, 0);
        if (place->folder < 0 && !beneath_means_gone(errno))
            failure = errno;
    }
    if (!failure)
        failure = place_refresh(place);
    return failure == ENOENT ? 0 : failure;
}

int place_of_name(Place *place, Node *parent, const char *name)
{
    if (!S_ISDIR(parent->identity.type))
        return ENOTDIR;
    int failure = node_path(parent, name, place->path);
    return failure ? failure : resolve(place, parent->export, parent);
}

int place_of_node(Place *place, Node *node)
{
    int failure = node_path(node, NULL, place->path);
    if (!failure)
        failure = resolve(place, node->export, node->parent);
    if (!failure && !(place->exists && node_is(node, &place->status)))
        return ESTALE;
    return failure;
}

int place_prepare(Place *place)
{
    if (place->folder < 0)
        place->folder = beneath_open_parent(place->export->private_fd, place->path, 0700);
    return place->folder < 0 ? errno : 0;
}

int place_open(const Place *place, int flags)
{
    if (!S_ISREG(place->status.stx_mode) && !S_ISDIR(place->status.stx_mode)) {
        errno = EINVAL;
        return -1;
    }
    auto_fd fd = beneath_open(place->folder, place->name, flags | O_NONBLOCK | O_NOCTTY, 0);
    if (fd < 0 && !beneath_means_gone(errno))
        return -1;
    struct statx opened;
    if (fd < 0 || status_read(fd, "", &opened) != 0 || opened.stx_ino != place->status.stx_ino ||
        (opened.stx_mode ^ place->status.stx_mode) & S_IFMT) {
        errno = ESTALE;
        return -1;
    }
    return g_steal_fd(&fd);
}
