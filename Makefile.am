# One non-recursive build. Each folder's Makefile.inc adds to the lists below.

WARNING_FLAGS = -std=gnu17 -Wall -Wextra $(WERROR_FLAG) -Wshadow -Wno-unused-parameter \
	-Wno-error=unused-result

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -DPKGLIBEXECDIR='"$(pkglibexecdir)"' \
	-DBINDIR='"$(bindir)"' -DPKGDATADIR='"$(pkgdatadir)"'
AM_CFLAGS = $(WARNING_FLAGS) $(HARDENING_FLAGS) $(SANITIZE_FLAGS) $(BASE_CFLAGS) -pthread
AM_LDFLAGS = -Wl,--as-needed -Wl,-z,relro -Wl,-z,now

# Programs that run in a guest bring their own libc, so that any image can hold them.
GUEST_CFLAGS = $(WARNING_FLAGS) -ffunction-sections -fdata-sections
GUEST_LDFLAGS = -static -Wl,--gc-sections -s

# libvmctl.a is the host's code that needs no heavy library. Every host program links it.
noinst_LIBRARIES = libvmctl.a
libvmctl_a_SOURCES =
LDADD = libvmctl.a $(BASE_LIBS) $(SECCOMP_LIBS)

bin_PROGRAMS = vmctl/vmctl
vmctl_vmctl_SOURCES =
vmctl_vmctl_LDADD = $(LDADD)

pkglibexec_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
TESTS = $(check_PROGRAMS)
EXTRA_DIST = LICENSE README.md run packages scripts
CLEANFILES =

include common/Makefile.inc
include wire/Makefile.inc
include wire/archive.inc
include qmp/Makefile.inc
include guest/Makefile.inc
include images/Makefile.inc
include share/Makefile.inc
include share/git.inc
include gateway/Makefile.inc
include gateway/packages.inc
include containment-check/Makefile.inc
include systemd/Makefile.inc
include core/Makefile.inc
include core/access.inc
include core/time.inc
include rpc/Makefile.inc
include tui/Makefile.inc
include vmctl/Makefile.inc
include data/Makefile.inc
include bench/Makefile.inc
include tests/fuzz/Makefile.inc
