libvmctl_a_SOURCES += \
	share/beneath.c share/beneath.h \
	share/changes.c share/changes.h \
	share/file-server.c share/file-server.h \
	share/link-targets.c share/link-targets.h \
	share/rules.c share/rules.h \
	share/store.c share/store.h \
	share/tree-survey.c share/tree-survey.h \
	share/undo.c share/undo.h

# All of the server but its process, so that the unit tests can send it requests.
noinst_LIBRARIES += share/libserver.a
share_libserver_a_SOURCES = \
	share/server/attributes.c \
	share/server/content.c \
	share/server/export.c share/server/export.h \
	share/server/guard.c share/server/guard.h \
	share/server/journal.c share/server/journal.h \
	share/server/keeper.c share/server/keeper.h \
	share/server/listing.c share/server/listing.h \
	share/server/names.c \
	share/server/place.c share/server/place.h \
	share/server/pretend.c \
	share/server/replay.c share/server/replay.h \
	share/server/request.c share/server/request.h \
	share/server/retry.c share/server/retry.h \
	share/server/saved.c share/server/saved.h \
	share/server/staging.c share/server/staging.h \
	share/server/tree.c share/server/tree.h \
	share/server/vhost-user.c share/server/vhost-user.h \
	share/server/virtqueue.c share/server/virtqueue.h \
	share/server/watcher.c share/server/watcher.h \
	wire/share-replay.h

pkglibexec_PROGRAMS += share/vmctl-virtiofsd
share_vmctl_virtiofsd_SOURCES = share/server/main.c share/server/confine.c share/server/confine.h
share_vmctl_virtiofsd_LDADD = share/libserver.a $(LDADD)

check_PROGRAMS += tests/unit/test-share
tests_unit_test_share_LDADD = share/libserver.a $(LDADD)
