libvmctl_a_SOURCES += \
	common/error.c common/error.h \
	common/files.c common/files.h \
	common/format.c common/format.h \
	common/jail.c common/jail.h \
	common/json.c common/json.h \
	common/link.c common/link.h \
	common/mirror.c common/mirror.h \
	common/paths.c common/paths.h \
	common/process.c common/process.h \
	common/progress.c common/progress.h \
	common/text.c common/text.h

check_PROGRAMS += tests/unit/test-common

libvmctl_a_SOURCES += \
	common/terminal-filter.c common/terminal-filter.h \
	common/terminal-policy.c common/terminal-policy.h
check_PROGRAMS += tests/unit/test-terminal-filter
