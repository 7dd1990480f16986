# What the command line and the supervisor share with the registry guard.
libvmctl_a_SOURCES += \
	gateway/packages-feed.c gateway/packages-feed.h \
	gateway/packages-malware.c gateway/packages-malware.h \
	gateway/packages-name.c gateway/packages-version.c gateway/packages-name.h

# The part of the guard that needs no connection.
PACKAGES_FILTER_SOURCE_FILES = \
	gateway/packages-cache.c gateway/packages-cache.h \
	gateway/packages-html.c \
	gateway/packages-json.c gateway/packages-json.h \
	gateway/packages-judge.c gateway/packages-judge.h \
	gateway/packages-listing.c gateway/packages-listing.h \
	gateway/packages-npm.c gateway/packages-npm.h \
	gateway/packages-pypi.c gateway/packages-pypi.h \
	gateway/packages-route.c gateway/packages-route.h \
	gateway/packages-scratch.c gateway/packages-scratch.h

gateway_vmctl_gateway_LDADD += $(YAJL_LIBS)
gateway_vmctl_gateway_SOURCES += $(PACKAGES_FILTER_SOURCE_FILES) \
	gateway/packages-download.c gateway/packages-download.h \
	gateway/packages-guard.c gateway/packages-guard.h \
	gateway/packages-inquiry.c gateway/packages-inquiry.h \
	gateway/packages-metadata.c gateway/packages-metadata.h \
	gateway/packages-survey.c gateway/packages-survey.h

pkglibexec_PROGRAMS += gateway/vmctl-feed
gateway_vmctl_feed_SOURCES = gateway/packages-feed-main.c gateway/packages-osv.c \
	gateway/packages-osv.h
gateway_vmctl_feed_LDADD = $(LDADD) $(UNPACK_LIBS)

guest_vmctl_guest_SOURCES += guest/install-scripts.c wire/install-scripts.h

check_PROGRAMS += tests/unit/test-packages
tests_unit_test_packages_SOURCES = tests/unit/test-packages.c $(PACKAGES_FILTER_SOURCE_FILES) \
	gateway/http.c gateway/http-body.c gateway/packages-osv.c
tests_unit_test_packages_LDADD = $(LDADD) $(GATEWAY_LIBS) $(YAJL_LIBS) $(UNPACK_LIBS)
