/* The downloads that a project needs from beyond the registries, by its lockfiles and version
 * files.
 *
 * A guest can edit those files. So every host comes from a table here, and every rule only reads:
 * a file chooses among rules and names GitHub repositories, but cannot name a place to send to. */
#pragma once

#include <glib.h>

/* Network rules for the project whose top is @folder. The caller owns them. */
GStrv download_proposal(const char *folder);
