#include "common/error.h"

#include <errno.h>

static const struct {
    int number;
    VmctlError code;
    const char *remedy;
} known_errnos[] = {
    {ENOENT, VMCTL_ERROR_NOT_FOUND, ""},
    {EEXIST, VMCTL_ERROR_EXISTS, ""},
    {EAGAIN, VMCTL_ERROR_BUSY, ""},
    {ETIMEDOUT, VMCTL_ERROR_TIMEOUT, ""},
    {EPIPE, VMCTL_ERROR_CLOSED, ""},
    {ECONNRESET, VMCTL_ERROR_CLOSED, ""},
    {ECONNREFUSED, VMCTL_ERROR_CLOSED, ""},
    {ENOSPC, VMCTL_ERROR_FAILED, "; free some disk space, for example with 'vmctl prune'"},
    {EDQUOT, VMCTL_ERROR_FAILED, "; free some of your quota, for example with 'vmctl prune'"},
    {EROFS, VMCTL_ERROR_FAILED, "; make it writable, or set VMCTL_HOME to a folder that is"},
    {EMFILE, VMCTL_ERROR_FAILED, "; raise the limit with 'ulimit -n'"},
};

GQuark vmctl_error_quark(void)
{
    return g_quark_from_static_string("vmctl-error");
}

gboolean error_set(GError **error, VmctlError code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(VMCTL_ERROR, (int)code, format, arguments));
    va_end(arguments);
    return FALSE;
}

gboolean error_errno(GError **error, const char *format, ...)
{
    int number = errno;
    VmctlError code = VMCTL_ERROR_FAILED;
    const char *remedy = "";
    for (gsize i = 0; i < G_N_ELEMENTS(known_errnos); i++) {
        if (known_errnos[i].number == number) {
            code = known_errnos[i].code;
            remedy = known_errnos[i].remedy;
        }
    }

    va_list arguments;
    va_start(arguments, format);
    g_autofree char *what = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    error_set(error, code, "%s: %s%s", what, g_strerror(number), remedy);
    errno = number;
    return FALSE;
}
