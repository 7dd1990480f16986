#include "images/delta/ext4.h"

#include "common/process.h"

#define BLOCK_BYTES 4096
#define SMALL_JOURNAL_FROM_BYTES (G_GUINT64_CONSTANT(16) << 30)

/* Stands in for the host's mke2fs.conf, so that every host makes the same file system. Mounting
 * it reads and writes next to nothing: the inode tables are marked as zeroed, so the kernel does
 * not zero them into a new top; the groups' metadata lies together; there is no orphan file. */
static const char profile[] =
    "[defaults]\n"
    "base_features = sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr\n"
    "default_mntopts = acl,user_xattr\n"
    "enable_periodic_fsck = 0\n"
    "[fs_types]\n"
    "ext4 = {\n"
    "features = has_journal,extent,huge_file,flex_bg,uninit_bg,64bit,dir_nlink,extra_isize\n"
    "blocksize = 4096\n"
    "inode_size = 256\n"
    "inode_ratio = 16384\n"
    "reserved_ratio = 0\n"
    "}\n";

gboolean ext4_add_format_command(GStrvBuilder *argv, Workshop *workshop, guint64 bytes,
                                 GError **error)
{
    g_autofree char *program = program_find_host("mke2fs", "e2fsprogs", error);
    if (!program || !workshop_write(workshop, "mke2fs.conf", profile, error))
        return FALSE;
    g_autofree char *blocks = g_strdup_printf("%" G_GUINT64_FORMAT, bytes / BLOCK_BYTES);
    g_strv_builder_add_many(argv, "/usr/bin/env", "MKE2FS_CONFIG=mke2fs.conf", program, "-q", "-t",
                            "ext4", "-T", "default", "-b", G_STRINGIFY(BLOCK_BYTES), "-E",
                            "assume_storage_prezeroed=1,packed_meta_blocks=1,root_owner=0:0", NULL);
    /* A journal's blocks stay allocated in the top once used, and no trim gives them back. */
    if (bytes >= SMALL_JOURNAL_FROM_BYTES)
        g_strv_builder_add_many(argv, "-J", "size=64", NULL);
    g_strv_builder_add_many(argv, "disk.raw", blocks, NULL);
    return TRUE;
}

gboolean ext4_format(Workshop *workshop, guint64 bytes, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (!ext4_add_format_command(builder, workshop, bytes, error))
        return FALSE;
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    return workshop_run(workshop, (const char *const *)argv, NULL, &(WorkshopMeter){0}, error);
}
