/* Reading a VM's audit log, whether or not the VM runs. */
#pragma once

#include "core/vm.h"

typedef enum { AUDIT_ALL, AUDIT_NETWORK } AuditView;

typedef struct AuditReader AuditReader;

/* Starts at the oldest event. Keep the reader to follow the log. */
AuditReader *audit_reader_new(const Vm *vm, AuditView view);
void audit_reader_free(AuditReader *reader);

/* An array of the events since the last call, oldest first; only the newest @limit unless that is
 * 0. Fails with VMCTL_ERROR_NOT_FOUND once the VM has been removed. */
json_t *audit_reader_take(AuditReader *reader, gsize limit, GError **error);

/* The command lines that ran when @event, which @reader gave, happened; "" if none did. */
char *audit_reader_commands(const AuditReader *reader, json_t *event);

/* The event's local time, and a line that says what happened. The text is not sanitized. */
char *audit_format_time(json_t *event);
char *audit_describe(json_t *event);

/* As audit_log_verify(). */
json_t *audit_verify(const Vm *vm, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(AuditReader, audit_reader_free)
