libvmctl_a_SOURCES += \
	share/git-repo.c share/git-repo.h \
	share/git-run.c share/git-run.h

check_PROGRAMS += tests/unit/test-git-repo
tests_unit_test_git_repo_SOURCES = tests/unit/test-git-repo.c tests/unit/git-scratch.h
