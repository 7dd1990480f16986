libvmctl_a_SOURCES += qmp/qmp-client.c qmp/qmp-client.h
