vmctl_vmctl_SOURCES += \
	rpc/command.c rpc/command.h \
	rpc/mcp-tools.c \
	rpc/mcp.c rpc/mcp.h \
	rpc/methods-guest.c \
	rpc/methods-project.c \
	rpc/methods-sandbox.c \
	rpc/methods-vm.c \
	rpc/params.c rpc/params.h \
	rpc/rpc.c rpc/rpc.h \
	rpc/server.c rpc/server.h

EXTRA_DIST += sdk
