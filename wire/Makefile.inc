libvmctl_a_SOURCES += wire/protocol.c wire/protocol.h
