#include "gateway/report.h"

#include "gateway/control.h"

#include <string.h>

#define MAX_REPORTED_PATH 512

json_t *report_fields(const Target *target)
{
    json_t *fields = json_pack("{ss si}", "host", target->host, "port", target->port);
    if (target->method) {
        gssize length = MIN(strcspn(target->path, "?"), MAX_REPORTED_PATH);
        g_autofree char *path = g_utf8_make_valid(target->path, length);
        json_object_set_new(
            fields, "method",
            json_stringn(target->method, strnlen(target->method, TARGET_MAX_METHOD)));
        json_object_set_new(fields, "path", json_string(path));
    }
    return fields;
}

static json_t *fields_with_reason(const Target *target, const char *reason)
{
    json_t *fields = report_fields(target);
    g_autofree char *valid = g_utf8_make_valid(reason, -1);
    json_object_set_new(fields, "reason", json_string(valid));
    return fields;
}

void report_denial(const Target *target, const Denial *denial)
{
    json_t *fields = fields_with_reason(target, denial->reason);
    if (denial->remedy)
        json_object_set_new(fields, "remedy", json_string(denial->remedy));
    control_emit("denial", fields);
}

void report_failure(const Target *target, const char *reason)
{
    control_emit("failure", fields_with_reason(target, reason));
}

char *report_denial_text(const Target *target, const Denial *denial)
{
    g_autofree char *endpoint = host_with_port(target->host, target->port, 0);
    return g_strdup_printf("vmctl blocked %s: %s%s%s", endpoint, denial->reason,
                           denial->remedy ? ". To allow it, run on the host: " : "",
                           denial->remedy ? denial->remedy : "");
}
