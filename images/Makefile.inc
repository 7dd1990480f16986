libvmctl_a_SOURCES += \
	images/workshop.c images/workshop.h \
	images/base/archive.c images/base/archive.h \
	images/base/base.c images/base/base.h \
	images/base/boot-set.c images/base/boot-set.h \
	images/base/image.c images/base/image.h \
	images/base/import.c images/base/import.h \
	images/base/kernel.c images/base/kernel.h \
	images/base/tools.c images/base/tools.h \
	images/delta/disk.c images/delta/disk.h \
	images/delta/ext4.c images/delta/ext4.h \
	images/delta/inspect.c images/delta/inspect.h \
	images/delta/layer.c images/delta/layer.h \
	images/delta/qcow2.c images/delta/qcow2.h

pkglibexec_PROGRAMS += images/base/vmctl-unpack
images_base_vmctl_unpack_SOURCES = \
	images/base/ext4-writer.c images/base/ext4-writer.h \
	images/base/tree.c images/base/tree.h \
	images/base/unpack-main.c
images_base_vmctl_unpack_CFLAGS = $(AM_CFLAGS) $(UNPACK_CFLAGS)
images_base_vmctl_unpack_LDADD = $(LDADD) $(UNPACK_LIBS)

pkglibexec_PROGRAMS += images/delta/vmctl-inspect
images_delta_vmctl_inspect_SOURCES = \
	images/delta/inspect-diff.c \
	images/delta/inspect-listing.c \
	images/delta/inspect-main.c \
	images/delta/inspect-pack.c \
	images/delta/inspect-packages.c \
	images/delta/inspect-private.h \
	images/delta/inspect-risks.c
images_delta_vmctl_inspect_CFLAGS = $(AM_CFLAGS) $(GUESTFS_CFLAGS)
images_delta_vmctl_inspect_LDADD = $(LDADD) $(GUESTFS_LIBS)

IMAGE_BUILDERS = images/base/vmctl-build-base images/base/vmctl-fetch-kernel \
	images/base/vmctl-apply-recipe images/base/vmctl-build-image \
	images/delta/vmctl-make-appliance
imagescriptdir = $(pkglibexecdir)
imagescript_SCRIPTS = $(IMAGE_BUILDERS)
EXTRA_DIST += $(subst vmctl-,,$(IMAGE_BUILDERS:=.sh))
CLEANFILES += $(IMAGE_BUILDERS)

images/base/vmctl-%: $(srcdir)/images/base/%.sh
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_SCRIPT) $< $@

images/delta/vmctl-%: $(srcdir)/images/delta/%.sh
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_SCRIPT) $< $@

check_PROGRAMS += tests/unit/test-layers tests/unit/test-mirror
