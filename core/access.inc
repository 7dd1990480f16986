# What a VM is given beyond its shares and rules, and the record of what it did.
libvmctl_a_SOURCES += \
	core/audit-log.c core/audit-log.h \
	core/audit.c core/audit.h \
	core/guest-service.c core/guest-service.h \
	core/host-port.c core/host-port.h \
	core/part-audit.c \
	core/part-ports.c \
	core/ports.c core/ports.h \
	core/publisher.c core/publisher.h
vmctl_vmctl_SOURCES += \
	vmctl/verbs-audit.c \
	vmctl/verbs-ports.c
guest_vmctl_guest_SOURCES += \
	guest/ports.c guest/ports.h \
	guest/service.c guest/service.h
check_PROGRAMS += tests/unit/test-audit-log
