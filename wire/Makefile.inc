libvmctl_a_SOURCES += \
	wire/channel.c wire/channel.h \
	wire/client.c wire/client.h \
	wire/protocol.c wire/protocol.h \
	wire/ssh.h \
	wire/streams.c wire/streams.h \
	wire/terminal.c wire/terminal.h

check_PROGRAMS += tests/unit/test-wire
