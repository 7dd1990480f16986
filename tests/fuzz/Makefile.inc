FUZZ_TARGET_FILES = \
	tests/fuzz/targets.c tests/fuzz/targets.h \
	tests/fuzz/files.c tests/fuzz/guest.c tests/fuzz/network.c tests/fuzz/packages.c \
	tests/fuzz/rpc.c tests/fuzz/share.c \
	gateway/dns.c gateway/greeting.c gateway/http.c gateway/http-body.c gateway/http1.c \
	gateway/mask.c gateway/stand-in.c gateway/stream.c gateway/packages-osv.c \
	$(PACKAGES_FILTER_SOURCE_FILES) \
	rpc/command.c rpc/mcp-tools.c rpc/methods-guest.c rpc/methods-project.c rpc/methods-sandbox.c \
	rpc/methods-vm.c rpc/params.c rpc/rpc.c rpc/server.c
FUZZ_LIBS = share/libserver.a $(LDADD) $(GATEWAY_LIBS) $(YAJL_LIBS) $(UNPACK_LIBS)

check_PROGRAMS += tests/unit/test-fuzz-targets tests/unit/test-policy-properties
tests_unit_test_fuzz_targets_SOURCES = tests/unit/test-fuzz-targets.c $(FUZZ_TARGET_FILES)
tests_unit_test_fuzz_targets_LDADD = $(FUZZ_LIBS)

# It needs clang, so only tests/fuzz/run builds it.
EXTRA_PROGRAMS = tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = tests/fuzz/fuzzer.c $(FUZZ_TARGET_FILES)
tests_fuzz_fuzzer_LDADD = $(FUZZ_LIBS)
tests_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer
