vmctl_vmctl_SOURCES += \
	vmctl/help.c vmctl/help.h \
	vmctl/main.c \
	vmctl/print.c vmctl/print.h \
	vmctl/terminal-user.c vmctl/terminal-user.h \
	vmctl/verb.c vmctl/verb.h \
	vmctl/verbs-audit.c \
	vmctl/verbs-check.c \
	vmctl/verbs-copy.c \
	vmctl/verbs-daily.c \
	vmctl/verbs-describe.c \
	vmctl/verbs-doctor.c \
	vmctl/verbs-files.c \
	vmctl/verbs-git.c \
	vmctl/verbs-images.c \
	vmctl/verbs-keys.c \
	vmctl/verbs-life.c \
	vmctl/verbs-network.c \
	vmctl/verbs-packages.c \
	vmctl/verbs-ports.c \
	vmctl/verbs-secrets.c \
	vmctl/verbs-settings.c \
	vmctl/verbs-time.c \
	vmctl/verbs-tools.c \
	vmctl/verbs.c
