/* pnpm and uv, which Debian does not package, at pinned versions from the host's registries. */
#pragma once

#include "images/workshop.h"

/* Leaves pnpm.tgz and uv.whl in @workshop, unopened, once they match their pinned hashes. */
gboolean base_tools_fetch(Workshop *workshop, Progress *progress, GError **error);
