#include "images/base/ext4-writer.h"

#include <ext2fs/ext2fs.h>

struct Ext4Writer {
    ext2_filsys fs;
};

static gboolean succeeded(errcode_t code, GError **error)
{
    if (code == EXT2_ET_BLOCK_ALLOC_FAIL || code == EXT2_ET_INODE_ALLOC_FAIL)
        return error_set(error, VMCTL_ERROR_INVALID, "the image does not fit on a system disk");
    return code == 0 || error_set(error, VMCTL_ERROR_FAILED, "cannot write the file system: %s",
                                  error_message(code));
}

Ext4Writer *ext4_writer_open(const char *path, GError **error)
{
    initialize_ext2_error_table();
    g_autoptr(Ext4Writer) writer = g_new0(Ext4Writer, 1);
    int flags = EXT2_FLAG_RW | EXT2_FLAG_64BITS;
    if (!succeeded(ext2fs_open(path, flags, 0, 0, unix_io_manager, &writer->fs), error) ||
        !succeeded(ext2fs_read_bitmaps(writer->fs), error))
        return NULL;
    return g_steal_pointer(&writer);
}

static int entry_type(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFDIR:
        return EXT2_FT_DIR;
    case S_IFLNK:
        return EXT2_FT_SYMLINK;
    case S_IFCHR:
        return EXT2_FT_CHRDEV;
    case S_IFBLK:
        return EXT2_FT_BLKDEV;
    case S_IFIFO:
        return EXT2_FT_FIFO;
    case S_IFSOCK:
        return EXT2_FT_SOCK;
    default:
        return EXT2_FT_REG_FILE;
    }
}

static errcode_t make_inode(ext2_filsys fs, ext2_ino_t folder, TreeNode *node)
{
    errcode_t code = ext2fs_new_inode(fs, folder, (int)node->mode, NULL, &node->inode);
    if (code)
        return code;
    if (node->children)
        return ext2fs_mkdir(fs, folder, node->inode, NULL);
    if (node->target)
        return ext2fs_symlink(fs, folder, node->inode, NULL, node->target);

    struct ext2_inode inode = {.i_mode = (__u16)node->mode, .i_links_count = 1};
    if (S_ISREG(node->mode)) {
        /* Opening the extents of an inode that has none sets them up. */
        ext2_extent_handle_t extents;
        code = ext2fs_extent_open2(fs, node->inode, &inode, &extents);
        if (code)
            return code;
        ext2fs_extent_free(extents);
    } else {
        inode.i_block[1] = (node->device_minor & 0xff) | (node->device_major & 0xfff) << 8 |
                           (node->device_minor & ~0xffU) << 12;
    }
    ext2fs_inode_alloc_stats2(fs, node->inode, +1, 0);
    return ext2fs_write_new_inode(fs, node->inode, &inode);
}

static errcode_t write_attributes(ext2_filsys fs, const TreeNode *node)
{
    struct ext2_xattr_handle *handle;
    errcode_t code = ext2fs_xattrs_open(fs, node->inode, &handle);
    if (code)
        return code;
    code = ext2fs_xattrs_read(handle);
    GHashTableIter each;
    g_hash_table_iter_init(&each, node->attributes);
    for (gpointer name, value; !code && g_hash_table_iter_next(&each, &name, &value);) {
        gsize length;
        const void *bytes = g_bytes_get_data(value, &length);
        code = ext2fs_xattr_set(handle, name, bytes ? bytes : "", length);
    }
    ext2fs_xattrs_close(&handle);
    return code;
}

static errcode_t describe_inode(ext2_filsys fs, const TreeNode *node, gboolean another_link)
{
    struct ext2_inode inode;
    errcode_t code = ext2fs_read_inode(fs, node->inode, &inode);
    if (code)
        return code;
    if (another_link && ++inode.i_links_count >= EXT2_LINK_MAX)
        return EMLINK;
    inode.i_mode = (__u16)node->mode;
    inode.i_uid = (__u16)node->uid;
    inode.i_gid = (__u16)node->gid;
    ext2fs_set_i_uid_high(inode, node->uid >> 16);
    ext2fs_set_i_gid_high(inode, node->gid >> 16);
    inode.i_atime = inode.i_mtime = (__u32)CLAMP(node->modified, 0, G_MAXINT32);
    code = ext2fs_write_inode(fs, node->inode, &inode);
    return !code && node->attributes && !another_link ? write_attributes(fs, node) : code;
}

static errcode_t add_name(ext2_filsys fs, ext2_ino_t folder, const char *name, TreeNode *node)
{
    gboolean exists = node->inode != 0;
    errcode_t code = exists ? 0 : make_inode(fs, folder, node);
    if (!code)
        code = ext2fs_link(fs, folder, name, node->inode, entry_type(node->mode));
    if (code == EXT2_ET_DIR_NO_SPACE) {
        code = ext2fs_expand_dir(fs, folder);
        if (!code)
            code = ext2fs_link(fs, folder, name, node->inode, entry_type(node->mode));
    }
    return code ? code : describe_inode(fs, node, exists);
}

static errcode_t add_children(ext2_filsys fs, const TreeNode *folder)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, folder->children);
    errcode_t code = 0;
    for (gpointer name, value; !code && g_hash_table_iter_next(&each, &name, &value);) {
        TreeNode *node = ((TreeName *)value)->node;
        code = add_name(fs, folder->inode, name, node);
        if (!code && node->children)
            code = add_children(fs, node);
    }
    return code;
}

gboolean ext4_writer_add_tree(Ext4Writer *writer, Tree *tree, GError **error)
{
    g_hash_table_remove(tree->root->children, "lost+found");
    tree->root->inode = EXT2_ROOT_INO;
    return succeeded(add_children(writer->fs, tree->root), error);
}

gboolean ext4_writer_fill(Ext4Writer *writer, const TreeNode *file, struct archive *archive,
                          gint64 size, GError **error)
{
    ext2_file_t output;
    errcode_t code = ext2fs_file_open(writer->fs, file->inode, EXT2_FILE_WRITE, &output);
    if (code)
        return succeeded(code, error);
    int state = ARCHIVE_OK;
    const void *bytes;
    size_t length;
    la_int64_t offset;
    while (!code &&
           (state = archive_read_data_block(archive, &bytes, &length, &offset)) == ARCHIVE_OK) {
        code = ext2fs_file_llseek(output, (__u64)offset, EXT2_SEEK_SET, NULL);
        if (!code)
            code = ext2fs_file_write(output, bytes, (unsigned)length, NULL);
    }
    if (!code)
        code = ext2fs_file_set_size2(output, size);
    errcode_t closing = ext2fs_file_close(output);
    return succeeded(code ? code : closing, error) &&
           (state == ARCHIVE_EOF || error_set(error, VMCTL_ERROR_INVALID, "the data is damaged"));
}

gboolean ext4_writer_finish(Ext4Writer *writer, GError **error)
{
    return succeeded(ext2fs_close_free(&writer->fs), error);
}

void ext4_writer_free(Ext4Writer *writer)
{
    if (writer->fs)
        ext2fs_free(writer->fs);
    g_free(writer);
}
