/* The certificate authorities that the host trusts. The caller owns the results, which are PEM. */
#pragma once

#include "common/error.h"

/* The system's, and those that the usual variables, npm and pip name. Files that cannot be read are
 * passed over. Never NULL. */
char *trust_load(void);

/* The certificates in a file and nothing else of it, such as a key kept beside them. */
char *trust_read_file(const char *path, GError **error);
