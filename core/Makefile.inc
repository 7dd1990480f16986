libvmctl_a_SOURCES += \
	core/accelerator.c core/accelerator.h \
	core/agent-file.c core/agent-file.h \
	core/agent-layer.c core/agent-layer.h \
	core/agent.c core/agent.h \
	core/bounded-log.c core/bounded-log.h \
	core/builder.c core/builder.h \
	core/check-canary.c core/check-canary.h \
	core/check-files.c \
	core/check-host.c \
	core/check-network.c \
	core/check-plan.h \
	core/check-secrets.c \
	core/check.c core/check.h \
	core/config.c core/config.h \
	core/copy.c core/copy.h \
	core/delta.c core/delta.h \
	core/doctor.c core/doctor.h \
	core/git-transport.c core/git-transport.h \
	core/git-vm.c core/git-vm.h \
	core/git-worker.c core/git-worker.h \
	core/guest-port.c core/guest-port.h \
	core/image-build.c core/image-build.h \
	core/machine-args.c core/machine-args.h \
	core/machine.c core/machine.h \
	core/memory-image.c core/memory-image.h \
	core/mount.c core/mount.h \
	core/network-after.c core/network-guest.c core/network-notices.c \
	core/network-hosts.c core/network-hosts.h \
	core/network-questions.c core/network-report.c core/network-rules.c \
	core/network.h core/network-private.h core/part-network.h \
	core/packages-ledger.c core/packages-ledger.h \
	core/packages-lockfile.c core/packages-project.c core/packages-project.h \
	core/packages-refresh.c core/packages-refresh.h \
	core/packages-tokens.c core/packages-tokens.h \
	core/packages.c core/packages.h \
	core/part-agents.c \
	core/part-check.c \
	core/part-disk-space.c \
	core/part-git.c \
	core/part-identity.c \
	core/part-image.c \
	core/part-network.c \
	core/part-packages.c \
	core/part-shares.c \
	core/part-startup.c \
	core/parts.c core/parts.h \
	core/recipe-proposal.c core/recipe-proposal.h \
	core/recipe.c core/recipe.h \
	core/review.c core/review.h \
	core/sandbox-pool.c core/sandbox-pool.h \
	core/sandbox-spec.c core/sandbox-spec.h \
	core/sandbox.c core/sandbox.h \
	core/settings-file.c core/settings-file.h \
	core/settings-table.c \
	core/settings.c core/settings.h \
	core/share-events.c core/share-events.h \
	core/share-policy.c core/share-policy.h \
	core/shareable.c core/shareable.h \
	core/shares.h \
	core/ssh.c core/ssh.h \
	core/storage.c core/storage.h \
	core/supervisor-commands.c \
	core/supervisor-control.c \
	core/supervisor-private.h \
	core/supervisor-start.c \
	core/supervisor-stop.c \
	core/supervisor-stream.c \
	core/supervisor-watch.c \
	core/supervisor.c core/supervisor.h \
	core/template.c core/template.h \
	core/trust.c core/trust.h \
	core/undo.c core/undo.h \
	core/upgrade.c core/upgrade.h \
	core/user.c core/user.h \
	core/vm-control.c core/vm-control.h \
	core/vm-disks.c core/vm-disks.h \
	core/vm-exec.c core/vm-exec.h \
	core/vm-files.c core/vm-files.h \
	core/vm-find.c core/vm-find.h \
	core/vm-life.c core/vm-life.h \
	core/vm-monitor.c core/vm-monitor.h \
	core/vm-process.c core/vm-process.h \
	core/vm-project.c core/vm-project.h \
	core/vm-remove.c core/vm-remove.h \
	core/vm-status.c core/vm-status.h \
	core/vm.c core/vm.h \
	core/worktree.c core/worktree.h

check_PROGRAMS += tests/unit/test-machine-args
tests_unit_test_machine_args_CPPFLAGS = $(AM_CPPFLAGS) \
	-DGOLDEN_FOLDER='"$(abs_top_srcdir)/tests/unit/golden"'
EXTRA_DIST += tests/unit/golden
