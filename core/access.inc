# What a VM is given beyond its shares and rules, and the record of what it did.
libvmctl_a_SOURCES += \
	core/audit-log.c core/audit-log.h \
	core/audit.c core/audit.h \
	core/download-proposal.c core/download-proposal.h \
	core/env-file.c core/env-file.h \
	core/env-import.c core/env-import.h \
	core/github.c core/github.h \
	core/guest-service.c core/guest-service.h \
	core/host-port.c core/host-port.h \
	core/key-filter.c core/key-filter.h \
	core/keys.c core/keys.h \
	core/part-audit.c \
	core/part-git-config.c \
	core/part-keys.c \
	core/part-ports.c \
	core/part-secrets.c core/part-secrets.h \
	core/ports.c core/ports.h \
	core/publisher.c core/publisher.h \
	core/secrets.c core/secrets.h \
	core/ssh-agent.c core/ssh-agent.h \
	wire/key-agent.h
guest_vmctl_guest_SOURCES += \
	guest/key-agent.c guest/key-agent.h \
	guest/ports.c guest/ports.h \
	guest/service.c guest/service.h
check_PROGRAMS += \
	tests/unit/test-audit-log \
	tests/unit/test-download-proposal \
	tests/unit/test-env-file
