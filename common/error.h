/* Errors are GErrors whose message names the cause and, after a semicolon, the remedy. */
#pragma once

#include <glib.h>

#define VMCTL_ERROR (vmctl_error_quark())

typedef enum {
    VMCTL_ERROR_FAILED,
    VMCTL_ERROR_INVALID, /* the user's or a peer's input is wrong */
    VMCTL_ERROR_NOT_FOUND,
    VMCTL_ERROR_EXISTS,
    VMCTL_ERROR_BUSY,
    VMCTL_ERROR_TIMEOUT,
    VMCTL_ERROR_CLOSED, /* the peer has gone, or was never there */
    VMCTL_ERROR_REFUSED,
    VMCTL_ERROR_STALE, /* saved state no longer fits */
} VmctlError;

GQuark vmctl_error_quark(void);

/* Both return FALSE, so that a failure is one statement. */
gboolean error_set(GError **error, VmctlError code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Appends errno's text, and the remedy if errno implies one. The code follows errno too. */
gboolean error_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline gboolean error_is(const GError *error, VmctlError code)
{
    return g_error_matches(error, VMCTL_ERROR, (int)code);
}
