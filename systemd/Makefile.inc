libvmctl_a_SOURCES += systemd/unit.c systemd/unit.h

userunitdir = $(prefix)/lib/systemd/user
dist_userunit_DATA = systemd/vmctl-check@.service systemd/vmctl-check@.timer
