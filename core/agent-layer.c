#include "core/agent-layer.h"

#include "common/files.h"
#include "common/paths.h"
#include "common/text.h"
#include "core/builder.h"
#include "core/vm-exec.h"
#include "images/base/base.h"
#include "images/delta/layer.h"
#include "wire/archive.h"

#define SCRIPT_DIGITS 12

/* A running agent may still be reading the installation before the newest. */
#define KEPT_INSTALLATIONS 2

typedef struct {
    ArchiveJob job;
    int input;
    char destination[PATH_MAX];
    gboolean is_done;
} Unpacking;

char *agent_host_folder(const char *name)
{
    return paths_data("agents", name, NULL);
}

char *agent_guest_folder(const char *name)
{
    return g_strconcat("/run/vmctl/agents/", name, NULL);
}

/* An installation's folder is NUMBER-HASH: numbers count up, and the hash is of the script. */
static GStrv installations(const Agent *agent)
{
    g_autofree char *folder = agent_host_folder(agent->name);
    return folder_list(folder);
}

static char *prefix_of(const Agent *agent, const char *installation)
{
    g_autofree char *folder = agent_guest_folder(agent->name);
    return g_build_filename(folder, installation, NULL);
}

char *agent_layer_find(const Agent *agent)
{
    g_autofree char *hash = text_short_hash(agent->install, SCRIPT_DIGITS);
    g_auto(GStrv) names = installations(agent);
    guint count = g_strv_length(names);
    return count && g_str_has_suffix(names[count - 1], hash) ? prefix_of(agent, names[count - 1])
                                                             : NULL;
}

static gpointer unpack(gpointer data)
{
    Unpacking *unpacking = data;
    unpacking->is_done =
        archive_unpack(&unpacking->job, unpacking->input, unpacking->destination, "tree");
    fd_clear(&unpacking->input);
    return NULL;
}

static gboolean fetch_tree(Builder *builder, const char *guest_path, GError **error)
{
    g_autofree Unpacking *unpacking = g_new0(Unpacking, 1);
    unpacking->job.distrust = true;
    auto_fd output = -1;
    if (!archive_resolve(&unpacking->job, builder->workshop->path, unpacking->destination))
        return error_set(error, VMCTL_ERROR_FAILED, "%s", unpacking->job.message);
    if (!socket_pair(&unpacking->input, &output, error))
        return FALSE;
    GThread *thread = g_thread_new("unpack", unpack, unpacking);
    g_autoptr(GError) failure = NULL;
    gboolean is_sent =
        builder_run(builder->vm, (const char *[]){WIRE_GUEST_PROGRAM, "pack", guest_path, NULL},
                    NULL, output, &(WorkshopMeter){0}, &failure);
    fd_clear(&output);
    g_thread_join(thread);
    return (is_sent && unpacking->is_done) ||
           error_set(error, VMCTL_ERROR_FAILED, "%s",
                     !is_sent && (unpacking->is_done || unpacking->job.stream_broke)
                         ? failure->message
                         : unpacking->job.message);
}

/* Under the user's own settings, since every project will run the result. */
static Builder *start_builder(User *user, GError **error)
{
    g_autoptr(Settings) settings = settings_load(NULL, NULL, error);
    auto_fd hold = settings ? layers_hold(error) : -1;
    g_autoptr(Image) base = hold >= 0 ? image_ensure(BASE_IMAGE, user_progress(user), error) : NULL;
    return base ? builder_start(base->layer, settings, NULL, NULL, user, error) : NULL;
}

static gboolean install(const Agent *agent, const char *installation, User *user, GError **error)
{
    /* The guest's /run is in memory, so the builder gets room there from its disk. */
    static const char script[] = "export " AGENT_PREFIX_VARIABLE "=\"$1\"; mkdir -p /opt/agent "
                                 "\"$1\"; mount --bind /opt/agent \"$1\"; cd \"$1\"; eval \"$2\"";
    g_autofree char *prefix = prefix_of(agent, installation);
    g_autofree char *step = g_strconcat("Installing ", agent->name, NULL);
    g_autofree char *destination = paths_data("agents", agent->name, installation, NULL);
    g_autoptr(Builder) builder = start_builder(user, error);
    if (builder)
        user_notice(user, "installing %s, once for all VMs", agent->name);
    return builder &&
           builder_run(builder->vm,
                       (const char *[]){"sh", "-ec", script, "sh", prefix, agent->install, NULL},
                       NULL, -1, &(WorkshopMeter){user_progress(user), step, 0}, error) &&
           fetch_tree(builder, prefix, error) &&
           workshop_publish(builder->workshop, "tree", destination, error);
}

char *agent_layer_ensure(const Agent *agent, gboolean update, User *user, GError **error)
{
    char *found = update ? NULL : agent_layer_find(agent);
    if (found)
        return found;
    g_autofree char *folder = agent_host_folder(agent->name);
    auto_fd lock = folder_lock_patiently(folder, user_progress(user), error);
    if (lock < 0 || (!update && (found = agent_layer_find(agent))))
        return found;

    g_auto(GStrv) older = installations(agent);
    guint count = g_strv_length(older);
    guint64 last = count ? g_ascii_strtoull(older[count - 1], NULL, 10) : 0;
    g_autofree char *hash = text_short_hash(agent->install, SCRIPT_DIGITS);
    g_autofree char *installation = g_strdup_printf("%06" G_GUINT64_FORMAT "-%s", last + 1, hash);
    if (!install(agent, installation, user, error)) {
        g_prefix_error(error, "cannot install %s: ", agent->name);
        return NULL;
    }
    for (guint i = 0; i + KEPT_INSTALLATIONS <= count; i++) {
        g_autofree char *path = g_build_filename(folder, older[i], NULL);
        workshop_discard(path, &(guint64){0}, NULL);
    }
    return prefix_of(agent, installation);
}
