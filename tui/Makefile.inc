vmctl_vmctl_SOURCES += \
	tui/actions.c tui/actions.h \
	tui/dashboard.c tui/dashboard.h \
	tui/detail.c tui/detail.h \
	tui/dialog.c tui/dialog.h \
	tui/job.c tui/job.h \
	tui/keys.c tui/keys.h \
	tui/list.c tui/list.h \
	tui/page.c tui/page.h \
	tui/screen.c tui/screen.h \
	tui/tabs.c tui/tabs.h
vmctl_vmctl_LDADD += $(NCURSES_LIBS)
