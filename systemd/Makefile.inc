libvmctl_a_SOURCES += systemd/unit.c systemd/unit.h
