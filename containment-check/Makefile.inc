scanner_sources = \
	containment-check/dns.c \
	containment-check/files.c \
	containment-check/frames.c \
	containment-check/machine.c \
	containment-check/probe.c containment-check/probe.h \
	containment-check/scan.c containment-check/scan.h \
	containment-check/sockets.c

guest_vmctl_guest_SOURCES += $(scanner_sources)

pkglibexec_PROGRAMS += containment-check/containment-check
containment_check_containment_check_CFLAGS = $(GUEST_CFLAGS)
containment_check_containment_check_LDFLAGS = $(GUEST_LDFLAGS)
containment_check_containment_check_LDADD =
containment_check_containment_check_SOURCES = \
	$(scanner_sources) containment-check/main.c guest/support.c wire/protocol.c
