/* Parameters that methods and tools have in common, and what they mean to core. */
#pragma once

#include "core/vm-files.h"
#include "core/vm-process.h"
#include "rpc/server.h"

/* clang-format off */
#define ROOT_PARAM {"root", PARAM_BOOL, FALSE, "Act as the guest's root", NULL}

#define COMMAND_PARAMS \
    {"command", PARAM_NAME, FALSE, "A script for bash, or for sh if the image has no bash", NULL}, \
    {"argv", PARAM_NAMES, FALSE, "A program and its arguments, in place of a script", NULL}, \
    {"cwd", PARAM_NAME, FALSE, "The working folder; by default the home folder", NULL}, \
    {"env", PARAM_VARIABLES, FALSE, "Variables for this command", NULL}, \
    ROOT_PARAM

#define FILE_PARAMS \
    {"path", PARAM_NAME, TRUE, "In the guest; a relative one starts at the home folder", NULL}, \
    ROOT_PARAM

#define ACCESS_PARAMS \
    {"network", PARAM_TEXT, FALSE, "none (the default), registries or public", NULL}, \
    {"allow", PARAM_NAMES, FALSE, "Network rules for what else it may reach", NULL}, \
    {"env", PARAM_VARIABLES, FALSE, "Variables for every command", NULL}, \
    {"shares", PARAM_OBJECTS, FALSE, "Host folders that it sees, at the same paths", share_params}
/* clang-format on */

extern const Param share_params[];

/* A WireCommand that owns its strings. */
typedef WireCommand RpcCommand;

/* From COMMAND_PARAMS, and "timeout" and "detach" if the call has them. */
gboolean rpc_command_init(RpcCommand *command, const RpcCall *call, GError **error);
void rpc_command_clear(RpcCommand *command);

/* The same, run to its end with the call's "input". */
gboolean rpc_capture(const RpcCall *call, Capture *capture, GError **error);

/* A GuestFile that owns its path, from FILE_PARAMS. */
typedef GuestFile RpcFile;

RpcFile rpc_file(const RpcCall *call);
void rpc_file_clear(RpcFile *file);

/* A sandbox whose maker has stopped waiting would belong to nobody, so it is removed. Frees @vm,
 * which may be NULL, and returns sandbox_describe() of it. */
json_t *rpc_hand_over(const RpcCall *call, Vm *vm, GError **error);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RpcCommand, rpc_command_clear)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RpcFile, rpc_file_clear)
