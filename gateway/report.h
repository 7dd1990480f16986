/* Telling the supervisor and the guest what became of a target. */
#pragma once

#include "gateway/policy.h"

/* The fields that name @target in an event. The query is left out: it may hold a token. */
json_t *report_fields(const Target *target);

void report_denial(const Target *target, const Denial *denial);
void report_failure(const Target *target, const char *reason);

/* One line for the guest. The caller frees it. */
char *report_denial_text(const Target *target, const Denial *denial);
