# What a VM is given beyond its shares and rules, and the record of what it did.
libvmctl_a_SOURCES += \
	core/audit-log.c core/audit-log.h \
	core/audit.c core/audit.h \
	core/part-audit.c
vmctl_vmctl_SOURCES += \
	vmctl/verbs-audit.c
check_PROGRAMS += tests/unit/test-audit-log
