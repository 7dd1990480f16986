ARCHIVE_FILES = \
	wire/archive.c wire/archive.h wire/archive-private.h \
	wire/archive-pack.c wire/archive-unpack.c
libvmctl_a_SOURCES += $(ARCHIVE_FILES)
check_PROGRAMS += tests/unit/test-archive
