# The host's side, and what the command line shares with the gateway.
libvmctl_a_SOURCES += \
	gateway/address.c gateway/address.h \
	gateway/client-settings.c gateway/client-settings.h \
	gateway/gateway.c gateway/gateway.h \
	gateway/layout.h \
	gateway/namespace.c gateway/namespace.h \
	gateway/policy.c gateway/policy.h \
	gateway/registries.c gateway/registries.h \
	gateway/resolver.c gateway/resolver.h \
	gateway/rule.c gateway/rule-match.c gateway/rule.h \
	gateway/sets.c gateway/sets.h \
	gateway/trust.c gateway/trust.h

pkglibexec_PROGRAMS += gateway/vmctl-firewall gateway/vmctl-gateway

gateway_vmctl_firewall_SOURCES = gateway/firewall.c
gateway_vmctl_firewall_LDADD = $(NFTABLES_LIBS)

gateway_vmctl_gateway_LDADD = $(LDADD) $(GATEWAY_LIBS)
gateway_vmctl_gateway_SOURCES = \
	gateway/authority.c gateway/authority.h \
	gateway/configuration.c gateway/configuration.h \
	gateway/confine.c gateway/confine.h \
	gateway/connection.c gateway/connection.h \
	gateway/control.c gateway/control.h \
	gateway/dial.c gateway/dial.h \
	gateway/dns.c gateway/dns.h \
	gateway/exchange.c gateway/exchange.h \
	gateway/flow.c gateway/flow.h \
	gateway/greeting.c gateway/greeting.h \
	gateway/http.c gateway/http-body.c gateway/http.h \
	gateway/http1.c gateway/http1.h \
	gateway/http2.c gateway/http2.h \
	gateway/http2-client.c gateway/http2-client.h \
	gateway/main.c \
	gateway/mask.c gateway/mask.h \
	gateway/proxy.c gateway/proxy.h \
	gateway/quota.c gateway/quota.h \
	gateway/relay.c gateway/relay.h \
	gateway/report.c gateway/report.h \
	gateway/scoped-lock.h \
	gateway/secrets.c gateway/secrets.h \
	gateway/serve-http1.c gateway/serve-http2.c gateway/serve.h \
	gateway/stand-in.c gateway/stand-in.h \
	gateway/stream.c gateway/stream.h \
	gateway/transfer.c gateway/transfer.h \
	gateway/upstream.c gateway/upstream.h

check_PROGRAMS += tests/unit/test-policy tests/unit/test-registries tests/unit/test-gateway-parsers
tests_unit_test_registries_SOURCES = tests/unit/test-registries.c gateway/proxy.c
tests_unit_test_gateway_parsers_LDADD = $(LDADD) $(GATEWAY_LIBS)
tests_unit_test_gateway_parsers_SOURCES = tests/unit/test-gateway-parsers.c \
	gateway/dns.c gateway/greeting.c gateway/http.c gateway/http-body.c gateway/http1.c \
	gateway/mask.c gateway/stand-in.c gateway/stream.c
