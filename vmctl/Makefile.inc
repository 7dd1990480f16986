vmctl_vmctl_SOURCES += vmctl/main.c
