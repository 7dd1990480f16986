/* The disks' chains inside a running QEMU: a new top for each snapshot, and, so that reading stays
 * quick however many there are, copying the upper layers into the top once a chain grows deep. */
#include "core/supervisor-private.h"

#include "common/files.h"
#include "core/vm-disks.h"
#include "images/delta/layer.h"
#include "images/delta/qcow2.h"

#include <fcntl.h>

#define DEPTH_LIMIT 6 /* of snapshots' layers in one chain */
#define LEAST_MERGED 4
#define MERGE_TIMEOUT_MS 3600000

typedef struct {
    GPtrArray *nodes; /* QEMU's names for the top and the layers under it */
    guint merging;    /* how many of those layers are being copied into the top */
    char *new_base;   /* the layer under them */
} Chain;

static Chain chains[MACHINE_DISKS];
static gboolean is_settled = TRUE;

static Chain *chain_of(Supervisor *supervisor, MachineDisk disk)
{
    Chain *chain = &chains[disk];
    if (chain->nodes)
        return chain;
    chain->nodes = g_ptr_array_new_with_free_func(g_free);
    for (guint depth = 0; supervisor->config.chains[disk][depth]; depth++)
        g_ptr_array_add(chain->nodes, g_strdup_printf("%s-%u", machine_disk_names[disk], depth));
    return chain;
}

static gboolean pass_file(QmpClient *qmp, const char *path, int flags, int set, GError **error)
{
    auto_fd fd = open(path, flags | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot open %s", path);
    json_auto_t *added =
        qmp_client_call_with_fd(qmp, "add-fd", json_pack("{si}", "fdset-id", set), fd, error);
    return added != NULL;
}

/* QEMU's jail does not hold the new file, so it gets descriptors: one for now, one for when the
 * file is a layer in its turn. */
static gboolean switch_top(Supervisor *supervisor, MachineDisk disk, GError **error)
{
    static int last_set;
    int set = ++last_set;
    QmpClient *qmp = supervisor->machine->qmp;
    Chain *chain = chain_of(supervisor, disk);
    g_autofree char *top = vm_disk_path(supervisor->vm, machine_disk_names[disk]);
    g_autofree char *path = g_strdup_printf("/dev/fdset/%d", set);
    char *node = g_strdup_printf("top-%d", set);
    g_ptr_array_insert(chain->nodes, 0, node);
    /* QEMU would find the locks that it left on the first descriptor in the way of the second. */
    json_auto_t *options = machine_disk_node(&supervisor->config, node, path, FALSE, NULL);
    json_object_set_new(json_object_get(options, "file"), "locking", json_string("off"));
    return pass_file(qmp, top, O_RDWR, set, error) && pass_file(qmp, top, O_RDONLY, set, error) &&
           qmp_client_do(qmp, "blockdev-add", json_incref(options), error) &&
           qmp_client_do(qmp, "blockdev-snapshot",
                         json_pack("{ss ss}", "node", chain->nodes->pdata[1], "overlay", node),
                         error);
}

gboolean supervisor_seal_disks(Supervisor *supervisor, GError **error)
{
    Vm *vm = supervisor->vm;
    json_auto_t *before = json_incref(json_object_get(vm->record, "disks"));
    gboolean is_sealed = vm_disks_seal(vm, FALSE, error);
    for (int disk = 0; is_sealed && disk < MACHINE_DISKS; disk++)
        is_sealed = switch_top(supervisor, disk, error);
    if (is_sealed)
        return TRUE;

    /* Once the record calls the old tops layers, the guest must never write to them again. */
    if (!vm_reload(vm, NULL) || !json_equal(before, json_object_get(vm->record, "disks")))
        supervisor_end(supervisor,
                       "its disks could not be switched for a snapshot; they are whole");
    for (int disk = 0; disk < MACHINE_DISKS; disk++)
        g_strfreev(vm_disk_chain(vm, machine_disk_names[disk], NULL));
    return FALSE;
}

/* The sizes of the layers that snapshots made, from the top down. */
static GArray *mergeable_sizes(char **lineage)
{
    GArray *sizes = g_array_new(FALSE, FALSE, sizeof(gint64));
    for (char **id = lineage; id && id[0] && id[1]; id++) {
        json_auto_t *layer = layer_load(*id, NULL);
        if (!layer || json_member_string(layer, "sha256"))
            break;
        gint64 size = json_member_int(layer, "size");
        g_array_append_val(sizes, size);
    }
    return sizes;
}

/* A large old layer is copied only along with as much that is new, so no byte is copied often. */
static guint choose_merge(const GArray *sizes, gint64 *bytes)
{
    guint count = 0;
    for (*bytes = 0; sizes->len > DEPTH_LIMIT && count < sizes->len; count++) {
        gint64 size = g_array_index(sizes, gint64, count);
        if (count >= LEAST_MERGED && size > *bytes)
            break;
        *bytes += size;
    }
    return count;
}

static void shorten(Supervisor *supervisor, MachineDisk disk)
{
    Chain *chain = chain_of(supervisor, disk);
    const char *name = machine_disk_names[disk];
    if (chain->merging || chain->nodes->len <= DEPTH_LIMIT)
        return;
    g_auto(GStrv) lineage = layer_lineage(
        json_member_string(json_object_get(supervisor->vm->record, "disks"), name), NULL);
    g_autoptr(GArray) sizes = mergeable_sizes(lineage);
    gint64 bytes;
    guint count = choose_merge(sizes, &bytes);
    if (count == 0 || g_strv_length(lineage) + 1 != chain->nodes->len ||
        !vm_check_room(supervisor->vm, (guint64)bytes, NULL))
        return;

    g_autofree char *backing = qcow2_backing_name(lineage[count]);
    g_autoptr(GError) error = NULL;
    if (!qmp_client_do(supervisor->machine->qmp, "block-stream",
                       json_pack("{ss ss ss ss}", "job-id", name, "device", chain->nodes->pdata[0],
                                 "base-node", chain->nodes->pdata[count + 1], "backing-file",
                                 backing),
                       &error)) {
        g_message("%s", error->message);
        return;
    }
    chain->merging = count;
    chain->new_base = g_strdup(lineage[count]);
    is_settled = FALSE;
}

void supervisor_shorten_chains(Supervisor *supervisor)
{
    for (int disk = 0; supervisor->state < SUPERVISOR_DRAINING && disk < MACHINE_DISKS; disk++)
        shorten(supervisor, disk);
}

gboolean supervisor_settle_chains(Supervisor *supervisor, GError **error)
{
    return supervisor_wait(supervisor, &is_settled, MERGE_TIMEOUT_MS, error);
}

static gboolean record_new_base(json_t *record, void *data, GError **error)
{
    Chain *chain = data;
    json_object_set_new(json_object_get(record, "disks"), machine_disk_names[chain - chains],
                        json_string(chain->new_base));
    return TRUE;
}

/* Until the record follows, it names layers that the top no longer needs, which does no harm. */
static void finish_merge(Supervisor *supervisor, Chain *chain)
{
    vm_edit(supervisor->vm, record_new_base, chain, NULL);
    for (guint i = 1; i <= chain->merging; i++)
        qmp_client_do(supervisor->machine->qmp, "blockdev-del",
                      json_pack("{ss}", "node-name", chain->nodes->pdata[i]), NULL);
    g_ptr_array_remove_range(chain->nodes, 1, chain->merging);
}

void supervisor_block_job_ended(Supervisor *supervisor, json_t *details)
{
    is_settled = TRUE;
    for (int disk = 0; disk < MACHINE_DISKS; disk++) {
        Chain *chain = &chains[disk];
        if (chain->merging &&
            g_strcmp0(json_member_string(details, "device"), machine_disk_names[disk]) == 0) {
            if (!json_object_get(details, "error"))
                finish_merge(supervisor, chain);
            chain->merging = 0;
            g_clear_pointer(&chain->new_base, g_free);
        }
        is_settled = is_settled && !chain->merging;
    }
}
