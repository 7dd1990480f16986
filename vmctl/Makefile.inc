vmctl_vmctl_SOURCES += \
	vmctl/help.c vmctl/help.h \
	vmctl/main.c \
	vmctl/print.c vmctl/print.h \
	vmctl/terminal-user.c vmctl/terminal-user.h \
	vmctl/verb.c vmctl/verb.h \
	vmctl/verbs-copy.c \
	vmctl/verbs-daily.c \
	vmctl/verbs-describe.c \
	vmctl/verbs-doctor.c \
	vmctl/verbs-files.c \
	vmctl/verbs-images.c \
	vmctl/verbs-life.c \
	vmctl/verbs-packages.c \
	vmctl/verbs-settings.c \
	vmctl/verbs-tools.c \
	vmctl/verbs.c
vmctl_vmctl_SOURCES += vmctl/verbs-network.c
