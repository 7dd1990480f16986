/* 'vmctl mcp': sandboxes as the tools of a Model Context Protocol server. Its client is an agent
 * that is not trusted: it names only its own sandboxes, and gets no more than the policy. */
#pragma once

#include "rpc/server.h"

/* Of each stream of a command, and of a file. */
#define MCP_OUTPUT_LIMIT ((gsize)16 << 10)
#define MCP_FILE_LIMIT ((gsize)64 << 10)

/* A tool's result is an object, which the client gets as it is and as text. */
extern const RpcMethod mcp_tools[];

/* Takes the policy, limit and pool size of @config. */
gboolean mcp_run(const SandboxesConfig *config, GError **error);
