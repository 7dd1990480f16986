libvmctl_a_SOURCES += qmp/qmp-client.c qmp/qmp-client.h

check_PROGRAMS += tests/unit/test-qmp
