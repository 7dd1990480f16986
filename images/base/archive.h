/* Debian's archive, as the scripts that fetch from it are to see it. */
#pragma once

#include "images/workshop.h"

#define DEBIAN_SUITE "trixie"

/* Writes apt.conf, sources.list and guest.sources into @workshop. */
gboolean debian_archive_prepare(Workshop *workshop, GError **error);

/* Little of the caller's environment: its proxies and trust store. The caller owns it. */
GStrv debian_archive_environment(void);

typedef struct {
    const char *program;
    const char *package;
} HostProgram;

/* Fails, naming the package, unless the host has all of @programs, whose last is empty. */
gboolean host_programs_require(const HostProgram *programs, GError **error);
