/* The guest's pack or unpack applet runs as a command, and a thread is its other end. */
#include "core/copy.h"

#include "common/files.h"
#include "core/delta.h"
#include "core/share-policy.h"
#include "core/vm-disks.h"
#include "core/vm-exec.h"
#include "core/vm-life.h"
#include "wire/archive.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_NOTICES 20
#define MAX_COMPLAINT_BYTES 8192

typedef struct {
    ArchiveJob job;
    gboolean is_outbound;
    char host_path[PATH_MAX];
    char name[NAME_MAX + 1];
    int stream;
    gboolean is_done;

    GPtrArray *vms;
    ShareRules *rules;
    char *home_dotfiles; /* how their paths start */
    gsize base_length;   /* of the path of the folder that holds the top entry */
    gboolean was_named;
    GString *notices;
    guint left_out;
} Copy;

static void copy_free(Copy *copy)
{
    fd_clear(&copy->stream);
    g_clear_pointer(&copy->vms, g_ptr_array_unref);
    g_clear_pointer(&copy->rules, share_rules_free);
    g_free(copy->home_dotfiles);
    g_string_free(copy->notices, TRUE);
    g_free(copy);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Copy, copy_free)

/* The share of any VM's that holds @path, or NULL. The caller owns it. */
static char *share_around(Copy *copy, const char *path)
{
    char *share = NULL;
    if (!copy->vms)
        copy->vms = vm_list();
    for (guint i = 0; !share && i < copy->vms->len; i++)
        share = vm_share_around(copy->vms->pdata[i], path);
    return share;
}

static bool may_follow(const char *link_path, void *copy)
{
    g_autofree char *share = share_around(copy, link_path);
    return share == NULL;
}

static const char *objection(const char *path, bool is_folder, void *data)
{
    Copy *copy = data;
    gboolean is_top = copy->base_length == 0;
    g_autofree char *share = share_around(copy, path);
    /* Outside a share, the folder that receives the copy stands in for one. */
    if (is_top)
        copy->base_length = (gsize)(strrchr(path, '/') - path) + 1;
    const char *relative = path + (share ? strlen(share) : copy->base_length);
    SharePathClass class = share_rules_classify(copy->rules, relative + strspn(relative, "/"));
    gboolean is_guarded = share ? class != SHARE_PATH_PLAIN : class == SHARE_PATH_PROTECTED;
    is_guarded |= g_str_has_prefix(path, copy->home_dotfiles);
    copy->was_named |= is_top && is_guarded;
    return is_guarded && !copy->was_named ? "it is protected; copy it by name if you trust it"
                                          : NULL;
}

static void note_left_out(const char *path, const char *reason, void *data)
{
    Copy *copy = data;
    if (copy->left_out++ < MAX_NOTICES)
        g_string_append_printf(copy->notices, "left out '%s': %s\n", path, reason);
}

/* No shell sees the "~" in "vm:~/file". The guest's user has the host user's home path. */
static char *expand_home(const char *guest_path)
{
    gboolean has_tilde = g_str_equal(guest_path, "~") || g_str_has_prefix(guest_path, "~/");
    return g_strconcat(has_tilde ? g_get_home_dir() : "", guest_path + has_tilde, NULL);
}

static Copy *copy_new(const char *folder, const char *host_path, const char *source, GError **error)
{
    g_autoptr(Copy) copy = g_new0(Copy, 1);
    copy->job.may_follow = may_follow;
    copy->job.left_out = note_left_out;
    copy->job.data = copy;
    copy->stream = -1;
    copy->notices = g_string_new(NULL);
    archive_source_name(source, copy->name);

    g_autofree char *absolute = g_strconcat(*host_path == '/' ? "" : folder, "/", host_path, NULL);
    if (!*host_path)
        error_set(error, VMCTL_ERROR_INVALID, "the host's path is empty; '.' is this folder");
    else if (!archive_resolve(&copy->job, absolute + (*host_path == '/'), copy->host_path))
        error_set(error, VMCTL_ERROR_INVALID, "%s", copy->job.message);
    else
        return g_steal_pointer(&copy);
    return NULL;
}

static gpointer run_host_end(gpointer data)
{
    Copy *copy = data;
    copy->is_done = copy->is_outbound
                        ? archive_unpack(&copy->job, copy->stream, copy->host_path, copy->name)
                        : archive_pack(&copy->job, copy->host_path, copy->stream);
    fd_clear(&copy->stream);
    return NULL;
}

static gboolean conclude(Copy *copy, const Vm *vm, int status, const char *said, User *user,
                         GError **error)
{
    if (copy->left_out > MAX_NOTICES)
        g_string_append_printf(copy->notices, "left out %u more", copy->left_out - MAX_NOTICES);
    if (copy->left_out > 0)
        user_notice(user, "%s", g_strchomp(copy->notices->str));

    if (!copy->is_done && (!copy->job.stream_broke || status == 0))
        return error_set(error, VMCTL_ERROR_FAILED, "%s", copy->job.message);
    if (status != 0)
        return error_set(error, VMCTL_ERROR_FAILED, "in '%s': %s", vm_name(vm),
                         *said ? said : "the copy was cut short");
    if (*said)
        user_notice(user, "in '%s': %s", vm_name(vm), said);
    return TRUE;
}

static gboolean transfer(Copy *copy, Vm *vm, const char *folder, WireCommand *command, User *user,
                         GError **error)
{
    auto_fd guest_end = -1;
    auto_fd complaints = fd_new_capped(MAX_COMPLAINT_BYTES, error);
    if (complaints < 0 || !socket_pair(&copy->stream, &guest_end, error))
        return FALSE;
    g_autofree char *cwd = vm_guest_working_folder(vm, folder);
    command->cwd = cwd;
    command->error = complaints;
    *(copy->is_outbound ? &command->output : &command->input) = guest_end;

    GThread *host_end = g_thread_new("copy", run_host_end, copy);
    int status = vm_exec(vm, command, user, error);
    fd_clear(&guest_end);
    g_thread_join(host_end);
    char said[MAX_COMPLAINT_BYTES + 1] = "";
    if (pread(complaints, said, MAX_COMPLAINT_BYTES, 0) > 0)
        g_strchomp(said);
    return status >= 0 && conclude(copy, vm, status, said, user, error);
}

gboolean copy_to_guest(Vm *vm, const char *folder, const char *source, const char *destination,
                       gboolean as_root, User *user, GError **error)
{
    g_autoptr(Copy) copy = copy_new(folder, source, source, error);
    if (!copy)
        return FALSE;
    if (access(copy->host_path, F_OK) < 0)
        return error_errno(error, "cannot read '%s'", source);
    g_autofree char *guest_path = expand_home(destination);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){WIRE_GUEST_PROGRAM, "unpack", guest_path, copy->name, NULL};
    command.as_root = as_root;
    return transfer(copy, vm, folder, &command, user, error);
}

static Copy *outbound_copy_new(const Vm *vm, const char *folder, const char *guest_path,
                               const char *destination, GError **error)
{
    g_autoptr(Settings) settings = vm_settings(vm, error);
    Copy *copy = settings ? copy_new(folder, destination, guest_path, error) : NULL;
    if (!copy)
        return NULL;
    copy->is_outbound = TRUE;
    g_autofree char *share = share_around(copy, copy->host_path);
    copy->rules = share_policy_rules_with_links(settings, share);
    g_autofree char *home = realpath(g_get_home_dir(), NULL);
    copy->home_dotfiles = g_strconcat(home ? home : g_get_home_dir(), "/.", NULL);
    copy->job.distrust = true;
    copy->job.objection = objection;
    return copy;
}

gboolean copy_from_disks(const Vm *vm, const char *folder, const char *source,
                         const char *destination, User *user, GError **error)
{
    g_autofree char *guest_path = expand_home(source);
    g_autoptr(Copy) copy = outbound_copy_new(vm, folder, guest_path, destination, error);
    auto_fd disk_end = -1;
    if (!copy || !socket_pair(&copy->stream, &disk_end, error))
        return FALSE;
    g_autoptr(GError) failure = NULL;
    GThread *host_end = g_thread_new("copy", run_host_end, copy);
    delta_pack(vm, guest_path, disk_end, user_progress(user), &failure);
    fd_clear(&disk_end);
    g_thread_join(host_end);
    return conclude(copy, vm, failure != NULL, failure ? failure->message : "", user, error);
}

gboolean copy_from_guest(Vm *vm, const char *folder, const char *source, const char *destination,
                         gboolean as_root, User *user, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!vm_is_alive(vm) && vm_has_disks(vm) && !vm_start(vm, user, &failure)) {
        user_notice(user, "%s\nreading its disks instead", failure->message);
        return copy_from_disks(vm, folder, source, destination, user, error);
    }
    g_autofree char *guest_path = expand_home(source);
    g_autoptr(Copy) copy = outbound_copy_new(vm, folder, guest_path, destination, error);
    WireCommand command = WIRE_COMMAND_INIT;
    command.argv = (const char *[]){WIRE_GUEST_PROGRAM, "pack", guest_path, NULL};
    command.as_root = as_root;
    return copy && transfer(copy, vm, folder, &command, user, error);
}
