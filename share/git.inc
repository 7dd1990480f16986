libvmctl_a_SOURCES += \
	share/git-exchange.c share/git-exchange.h \
	share/git-guard.c share/git-guard.h \
	share/git-judge.c \
	share/git-keep.c \
	share/git-layout.c share/git-layout.h \
	share/git-move.c \
	share/git-orders.c \
	share/git-receive.c \
	share/git-repo.c share/git-repo.h \
	share/git-review.c share/git-review.h \
	share/git-round.h \
	share/git-run.c share/git-run.h \
	share/git-settings.c \
	share/git-state.c share/git-state.h \
	share/git-watch.c share/git-watch.h \
	wire/git-sync.h

guest_vmctl_guest_SOURCES += \
	guest/git-index.c guest/git-index.h \
	guest/git-refs.c guest/git-refs.h \
	guest/git-sync.c guest/git-sync.h \
	guest/git-watch.c guest/git-watch.h

check_PROGRAMS += tests/unit/test-git-repo tests/unit/test-git-exchange
tests_unit_test_git_repo_SOURCES = tests/unit/test-git-repo.c tests/unit/git-scratch.h
tests_unit_test_git_exchange_SOURCES = tests/unit/test-git-exchange.c tests/unit/git-scratch.h
