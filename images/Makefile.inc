libvmctl_a_SOURCES += \
	images/workshop.c images/workshop.h \
	images/base/archive.c images/base/archive.h \
	images/base/base.c images/base/base.h \
	images/base/boot-set.c images/base/boot-set.h \
	images/base/image.c images/base/image.h \
	images/base/kernel.c images/base/kernel.h \
	images/base/tools.c images/base/tools.h \
	images/delta/disk.c images/delta/disk.h \
	images/delta/ext4.c images/delta/ext4.h \
	images/delta/layer.c images/delta/layer.h \
	images/delta/qcow2.c images/delta/qcow2.h

IMAGE_BUILDERS = images/base/vmctl-build-base images/base/vmctl-fetch-kernel
imagescriptdir = $(pkglibexecdir)
imagescript_SCRIPTS = $(IMAGE_BUILDERS)
EXTRA_DIST += $(subst vmctl-,,$(IMAGE_BUILDERS:=.sh))
CLEANFILES += $(IMAGE_BUILDERS)

images/base/vmctl-%: $(srcdir)/images/base/%.sh
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_SCRIPT) $< $@

check_PROGRAMS += tests/unit/test-layers tests/unit/test-mirror
