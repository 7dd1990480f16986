gateway_vmctl_gateway_SOURCES += gateway/packages-guard.c gateway/packages-guard.h
