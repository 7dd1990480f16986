# Snapshots, forks and hibernation.
libvmctl_a_SOURCES += \
	core/fork.c core/fork.h \
	core/host-memory.c core/host-memory.h \
	core/part-idle.c \
	core/saved.c core/saved.h \
	core/snapshot-files.c core/snapshot-files.h \
	core/snapshot.c core/snapshot.h \
	core/supervisor-chain.c \
	core/supervisor-save.c \
	share/tree-copy.c share/tree-copy.h
