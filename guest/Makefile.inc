pkglibexec_PROGRAMS += guest/vmctl-guest
guest_vmctl_guest_CFLAGS = $(GUEST_CFLAGS)
guest_vmctl_guest_LDFLAGS = $(GUEST_LDFLAGS)
guest_vmctl_guest_LDADD =
guest_vmctl_guest_SOURCES = \
	wire/protocol.c \
	guest/applets.c guest/applets.h \
	guest/boot.c guest/boot.h \
	guest/copy.c $(ARCHIVE_FILES) \
	guest/disks.c guest/disks.h \
	guest/file-access.c guest/file-access.h \
	guest/identity.c guest/identity.h \
	guest/init-system.c guest/init-system.h \
	guest/java-trust.c guest/java-trust.h \
	guest/reclaim.c guest/reclaim.h \
	guest/rehearsal.c guest/rehearsal.h \
	guest/replug.c guest/replug.h \
	guest/requests.c guest/requests.h \
	guest/runner.c guest/runner.h \
	guest/session.c guest/session.h \
	guest/setup.c guest/setup.h \
	guest/share-mount.c guest/share-mount.h \
	guest/share-own.c guest/share-own.h \
	guest/share-replay.c \
	guest/share-trap.c guest/share-trap.h \
	guest/spawn.c guest/spawn.h \
	guest/sshd.c guest/sshd.h \
	guest/support.c guest/support.h
