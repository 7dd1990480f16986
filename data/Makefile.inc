# What is installed beside the programs. The manual and the AppArmor profile come from vmctl itself.

MAKE_MANUAL = python3 $(srcdir)/data/make-manual.py vmctl/vmctl
man_MANS = data/vmctl.1 data/vmctl.conf.5
pkgdata_DATA = data/apparmor-profile
CLEANFILES += $(man_MANS) $(pkgdata_DATA) data/completions/vmctl

$(man_MANS): vmctl/vmctl $(srcdir)/data/make-manual.py
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(MAKE_MANUAL) $(@F) >$@.tmp && mv $@.tmp $@

data/apparmor-profile: vmctl/vmctl
	$(AM_V_GEN)$(MKDIR_P) $(@D) && vmctl/vmctl apparmor-profile '$(bindir)/vmctl' >$@.tmp && \
		mv $@.tmp $@

.PHONY: reference
reference: vmctl/vmctl
	$(MAKE_MANUAL) reference.md >$(srcdir)/docs/reference.md

# The copies let vmctl find them when it is not installed.
agentdir = $(pkgdatadir)/agents
agent_DATA = agents/claude.conf agents/codex.conf agents/gemini.conf agents/opencode.conf \
	agents/pi.conf
EXTRA_DIST += data/agents
CLEANFILES += $(agent_DATA)

agents/%.conf: $(srcdir)/data/agents/%.conf
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_DATA) $< $@

bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions
fishcompletiondir = $(datadir)/fish/vendor_completions.d
bashcompletion_DATA = data/completions/vmctl
dist_zshcompletion_DATA = data/completions/_vmctl
dist_fishcompletion_DATA = data/completions/vmctl.fish

data/completions/vmctl: $(srcdir)/data/completions/vmctl.bash
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_DATA) $< $@

EXTRA_DIST += data/make-manual.py data/completions/vmctl.bash data/enable-apparmor \
	.ci .clang-format .clang-tidy pyproject.toml run-tests debian docs $(wildcard $(addprefix $(srcdir)/bench/,run *.mjs *.py *.sh)) \
	$(wildcard $(addprefix $(srcdir)/tests/,*.py unit/*.h)) \
	$(filter-out %/unit/,$(wildcard $(srcdir)/tests/*/))

# A package does this from its own scripts, and an install into a private prefix leaves /etc alone.
install-data-hook:
	case '$(DESTDIR):$(prefix)' in :/usr | :/usr/local) \
		$(srcdir)/data/enable-apparmor '$(pkgdatadir)/apparmor-profile' ;; esac

uninstall-hook:
	[ "$$(readlink '$(DESTDIR)/etc/apparmor.d/vmctl')" != '$(pkgdatadir)/apparmor-profile' ] || \
		rm '$(DESTDIR)/etc/apparmor.d/vmctl'

# A folder in EXTRA_DIST brings along whatever tools have left in it.
dist-hook:
	find '$(distdir)' \( -name __pycache__ -o -name node_modules \) -prune \
		-exec rm -rf {} +
