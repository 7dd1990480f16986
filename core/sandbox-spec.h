/* What a program asks of a sandbox, and what it may ask.
 *
 * A request is an object of which every member may be missing:
 *   image, cpus, memory   the machine; by default as in the user's settings
 *   network               a profile; by default "none"
 *   allow, deny           arrays of network rules
 *   env                   an object of variables
 *   shares                an array of {path, writable}
 *
 * A policy has "images", "network", "allow" and "shares", which are the most that a request may
 * ask for, and "image", "cpus" and "memory", which stand in for what a request leaves out. */
#pragma once

#include "common/json.h"

typedef struct {
    json_t *machine; /* the settings that are fixed once it runs */
    json_t *access;  /* the settings that a running VM can follow */
    json_t *shares;  /* as in a VM's record */
} SandboxSpec;

/* Checks @request, which may be NULL, by itself and against @policy, which is NULL for no limits.
 */
gboolean sandbox_spec_init(SandboxSpec *spec, json_t *request, json_t *policy, GError **error);
void sandbox_spec_clear(SandboxSpec *spec);

/* Checks what the user gave as a policy, and makes its paths canonical. With no images, the
 * user's usual one is permitted. */
gboolean sandbox_policy_prepare(json_t *policy, GError **error);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SandboxSpec, sandbox_spec_clear)
