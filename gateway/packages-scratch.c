#include "gateway/packages-scratch.h"

#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOTAL_LIMIT ((gssize)4 << 30)
#define NAME_PREFIX "scratch-"
#define ABANDONED_AFTER_SECONDS 3600

struct Scratch {
    HttpBody body;
    FILE *file;
    char *path;
    goffset size, served;
    int failure; /* an errno */
};

static gssize total;

Scratch *scratch_new(const char *folder, gboolean may_be_kept, GError **error)
{
    g_autofree char *path = g_build_filename(folder, NAME_PREFIX "XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_errno(error, "cannot make a file in the package cache");
        return NULL;
    }
    Scratch *scratch = g_new0(Scratch, 1);
    scratch->file = fdopen(fd, "w+");
    if (may_be_kept)
        scratch->path = g_steal_pointer(&path);
    else
        unlink(path);
    return scratch;
}

void scratch_free(Scratch *scratch)
{
    if (scratch->path)
        unlink(scratch->path);
    fclose(scratch->file);
    g_atomic_pointer_add(&total, -scratch->size);
    g_free(scratch->path);
    g_free(scratch);
}

void scratch_write(Scratch *scratch, const void *bytes, gsize length)
{
    if (scratch->failure)
        return;
    scratch->size += (goffset)length;
    if ((gssize)g_atomic_pointer_add(&total, length) > TOTAL_LIMIT)
        scratch->failure = EDQUOT;
    else if (fwrite(bytes, 1, length, scratch->file) != length)
        scratch->failure = errno;
}

void scratch_print(Scratch *scratch, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    scratch_write(scratch, text, strlen(text));
}

void scratch_copy(Scratch *scratch, Scratch *from, goffset start, goffset end)
{
    char chunk[32 << 10];
    while (start < end && !scratch->failure) {
        gsize count = scratch_read(from, start, chunk, MIN(sizeof chunk, (gsize)(end - start)));
        if (!count)
            scratch->failure = EIO;
        scratch_write(scratch, chunk, count);
        start += (goffset)count;
    }
}

gboolean scratch_finish(Scratch *scratch, GError **error)
{
    if (!scratch->failure && fflush(scratch->file) != 0)
        scratch->failure = errno;
    errno = scratch->failure;
    return !scratch->failure || error_errno(error, "cannot write in the package cache");
}

goffset scratch_size(const Scratch *scratch)
{
    return scratch->size;
}

gsize scratch_read(Scratch *scratch, goffset offset, void *buffer, gsize size)
{
    ssize_t count = pread(fileno(scratch->file), buffer, size, offset);
    return MAX(count, 0);
}

gboolean scratch_keep(Scratch *scratch, const char *path)
{
    if (rename(scratch->path, path) < 0)
        return FALSE;
    g_clear_pointer(&scratch->path, g_free);
    return TRUE;
}

static gssize read_body(HttpBody *body, void *buffer, gsize size, GError **error)
{
    Scratch *scratch = (Scratch *)body;
    gsize count = scratch_read(scratch, scratch->served, buffer, size);
    scratch->served += (goffset)count;
    if (count || scratch->served == scratch->size)
        return (gssize)count;
    error_errno(error, "cannot read in the package cache");
    return -1;
}

static void free_body(HttpBody *body)
{
    scratch_free((Scratch *)body);
}

HttpBody *scratch_into_body(Scratch *scratch)
{
    scratch->body = (HttpBody){read_body, free_body, scratch->size};
    return &scratch->body;
}

void scratch_sweep(const char *folder)
{
    g_auto(GStrv) names = folder_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(folder, *name, NULL);
        struct stat status;
        if (g_str_has_prefix(*name, NAME_PREFIX) && lstat(path, &status) == 0 &&
            status.st_mtime < time(NULL) - ABANDONED_AFTER_SECONDS)
            unlink(path);
    }
}
