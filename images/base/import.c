/* skopeo turns every container format into one: a folder of blobs, each checked against its
 * digest. vmctl-unpack writes those into an ext4. Both run in jails, except when skopeo speaks to
 * a registry, where it needs the user's network and logins and opens no archive. */
#include "images/base/import.h"

#include "common/files.h"
#include "common/process.h"
#include "common/text.h"
#include "images/delta/ext4.h"
#include "images/delta/layer.h"

#include <unistd.h>

#define SOURCE_IN_JAIL "/source"
#define REGISTRY_PREFIX "docker://"
#define DIGEST_PREFIX "sha256:"
#define JSON_LIMIT (4 << 20)
#define ENVIRONMENT_LIMIT (64 << 10)

typedef struct {
    Workshop *workshop;
    Progress *progress;
    char *path; /* NULL for a registry */
    json_t *details;
} Import;

static gboolean run_jailed(const Import *import, const char *step, const char *const *argv,
                           GError **error)
{
    g_autoptr(Jail) jail = jail_new();
    if (import->path)
        jail_bind(jail, import->path, SOURCE_IN_JAIL, 0);
    WorkshopMeter meter = {import->progress, step, 0};
    return workshop_run_jailed(import->workshop, jail, argv, &meter, error);
}

static gboolean run_unpack(const Import *import, const char *const *arguments, GError **error)
{
    g_autofree char *program = program_find("images/base/vmctl-unpack", error);
    if (!program)
        return FALSE;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, program);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    return run_jailed(import, "Unpacking the image", (const char *const *)argv, error);
}

static json_t *load_blob(const Import *import, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename("blobs", name, NULL);
    g_autofree char *text = workshop_read(import->workshop, path, JSON_LIMIT, error);
    json_t *value = text ? json_loads(text, 0, NULL) : NULL;
    if (text && !value)
        error_set(error, VMCTL_ERROR_INVALID, "its manifest or settings are not JSON");
    return value;
}

static const char *blob_name(const json_t *descriptor, GError **error)
{
    const char *digest = json_member_string(descriptor, "digest");
    if (digest && g_regex_match_simple("^" DIGEST_PREFIX "[0-9a-f]{64}\\z", digest, 0, 0))
        return digest + strlen(DIGEST_PREFIX);
    error_set(error, VMCTL_ERROR_INVALID,
              "its manifest names no SHA-256 digests; convert it with 'skopeo copy --format oci'");
    return NULL;
}

static gboolean adopt_settings(const Import *import, const json_t *manifest, GError **error)
{
    const char *name = blob_name(json_object_get(manifest, "config"), error);
    json_auto_t *blob = name ? load_blob(import, name, error) : NULL;
    if (!blob)
        return FALSE;
    if (g_strcmp0(json_member_string(blob, "architecture"), "amd64") != 0 ||
        g_strcmp0(json_member_string(blob, "os"), "linux") != 0)
        return error_set(error, VMCTL_ERROR_INVALID, "it is not for linux/amd64; get one that is");

    const json_t *settings = json_object_get(blob, "config");
    json_t *environment = json_array();
    json_object_set_new(import->details, "environment", environment);
    size_t index;
    json_t *variable;
    json_array_foreach (json_object_get(settings, "Env"), index, variable) {
        const char *text = json_string_value(variable);
        if (text && *text != '=' && strchr(text, '='))
            json_array_append(environment, variable);
    }
    const char *folder = json_member_string(settings, "WorkingDir");
    if (folder && *folder == '/')
        json_object_set_new(import->details, "working_folder", json_string(folder));
    return json_dumpb(import->details, NULL, 0, 0) <= ENVIRONMENT_LIMIT ||
           error_set(error, VMCTL_ERROR_INVALID, "its environment is over %d bytes",
                     ENVIRONMENT_LIMIT);
}

static gboolean unpack_blobs(const Import *import, GError **error)
{
    json_auto_t *manifest = load_blob(import, "manifest.json", error);
    g_autofree char *digest =
        manifest ? file_sha256(workshop_path(import->workshop, "blobs/manifest.json"), error)
                 : NULL;
    if (!digest || !adopt_settings(import, manifest, error))
        return FALSE;
    json_object_set_new(import->details, "digest", json_sprintf(DIGEST_PREFIX "%s", digest));

    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    const char *folder = json_member_string(import->details, "working_folder");
    g_strv_builder_add_many(builder, "layers", WORKSHOP_IN_JAIL "/disk.raw", folder ? folder : "/",
                            NULL);
    size_t index;
    json_t *layer;
    json_array_foreach (json_object_get(manifest, "layers"), index, layer) {
        const char *name = blob_name(layer, error);
        if (!name)
            return FALSE;
        g_autofree char *path = g_strconcat(WORKSHOP_IN_JAIL "/blobs/", name, NULL);
        g_strv_builder_add(builder, path);
    }
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    return run_unpack(import, (const char *const *)arguments, error);
}

static gboolean import_registry(const Import *import, const char *source, GError **error)
{
    g_autofree char *skopeo = program_find_host("skopeo", "skopeo", error);
    g_autofree char *reference =
        g_strconcat(g_str_has_prefix(source, REGISTRY_PREFIX) ? "" : REGISTRY_PREFIX, source, NULL);
    const char *argv[] = {
        skopeo, "--override-arch=amd64", "copy", "--quiet", reference, "dir:blobs", NULL};
    WorkshopMeter meter = {import->progress, "Fetching the image", 0};
    return skopeo && workshop_run(import->workshop, argv, NULL, &meter, error) &&
           unpack_blobs(import, error);
}

static char *identify(const Import *import, GError **error)
{
    if (g_file_test(import->path, G_FILE_TEST_IS_DIR)) {
        g_autofree char *mark = g_build_filename(import->path, "oci-layout", NULL);
        if (access(mark, F_OK) == 0)
            return g_strdup("oci");
        error_set(error, VMCTL_ERROR_INVALID,
                  "the folder is no OCI layout; pack a root file system with tar first");
        return NULL;
    }
    if (!g_file_test(import->path, G_FILE_TEST_IS_REGULAR)) {
        error_set(error, VMCTL_ERROR_INVALID, "it is read twice, so save it as a file first");
        return NULL;
    }
    const char *arguments[] = {"identify", SOURCE_IN_JAIL, WORKSHOP_IN_JAIL "/kind", NULL};
    return run_unpack(import, arguments, error)
               ? workshop_read(import->workshop, "kind", JSON_LIMIT, error)
               : NULL;
}

static gboolean import_local(const Import *import, const char *tag, GError **error)
{
    g_autofree char *kind = identify(import, error);
    if (!kind)
        return FALSE;
    if (g_str_equal(kind, "root")) {
        const char *arguments[] = {"root", WORKSHOP_IN_JAIL "/disk.raw", SOURCE_IN_JAIL, NULL};
        return run_unpack(import, arguments, error);
    }
    g_autofree char *skopeo = program_find_host("skopeo", "skopeo", error);
    g_autofree char *reference = g_strconcat(kind, ":" SOURCE_IN_JAIL, tag, NULL);
    /* The policy is about signatures, which a local file does not carry. */
    const char *argv[] = {skopeo,
                          "--insecure-policy",
                          "--override-arch=amd64",
                          "--tmpdir=" WORKSHOP_IN_JAIL,
                          "copy",
                          "--quiet",
                          reference,
                          "dir:" WORKSHOP_IN_JAIL "/blobs",
                          NULL};
    return skopeo && run_jailed(import, "Reading the image", argv, error) &&
           unpack_blobs(import, error);
}

/* The longest start of @source that ends at a colon, or is all of it, and names a file. */
static char *find_local(const char *source)
{
    g_autofree char *path = g_strdup(source);
    while (access(path, F_OK) < 0) {
        char *colon = strrchr(path, ':');
        if (!colon)
            return NULL;
        *colon = '\0';
    }
    return g_steal_pointer(&path);
}

/* A mistyped file name must not fetch a stranger's image, so a reference names its registry. */
static gboolean names_registry(const char *source)
{
    return g_regex_match_simple("^(docker://|localhost/|[a-zA-Z0-9][a-zA-Z0-9-]*[.:][^/]+/)",
                                source, G_REGEX_RAW, 0);
}

static char *make_layer(const char *source, json_t *details, Progress *progress, GError **error)
{
    g_autofree char *local = g_str_has_prefix(source, REGISTRY_PREFIX) ? NULL : find_local(source);
    if (!local && !names_registry(source)) {
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "there is no such file; for a registry, write REGISTRY/NAME:TAG");
        return NULL;
    }
    g_autofree char *path = local ? g_canonicalize_filename(local, NULL) : NULL;
    g_autoptr(Workshop) workshop = workshop_new(error);
    Import import = {workshop, progress, path, details};
    if (!workshop || !ext4_format(workshop, SYSTEM_DISK_BYTES, error) ||
        !(local ? import_local(&import, source + strlen(local), error)
                : import_registry(&import, source, error)))
        return NULL;
    progress_report(progress, "Sealing the image", -1);
    return layer_seal_raw(workshop, NULL, details, error);
}

Image *image_import(const char *name, const char *source, const char *label, Progress *progress,
                    GError **error)
{
    auto_fd hold = image_check_own_name(name, error) ? layers_hold(error) : -1;
    if (hold < 0)
        return NULL;
    g_autofree char *shown = text_sanitize(label ? label : source);
    json_auto_t *details = json_pack("{s:s, s:s}", "image", name, "source", shown);
    g_autofree char *layer = make_layer(source, details, progress, error);
    progress_end(progress);
    if (!layer)
        g_prefix_error(error, "cannot import %s: ", shown);
    return layer ? image_save(name, layer, error) : NULL;
}
