#include "core/network-private.h"

#include "core/builder.h"
#include "gateway/layout.h"
#include "gateway/trust.h"

#define BUNDLE GATEWAY_GUEST_BUNDLE
#define AUTHORITY "/run/vmctl/ca.pem" /* the base image links to it, for Java and its kin */
#define APT_CONF "/run/vmctl/apt.conf"
#define NPMRC "/run/vmctl/npmrc"

/* NPMRC takes the place of the base image's /etc/npmrc, by which 'npm install -g' needs no sudo. */
#define NPM_PREFIX "prefix=${HOME}/.local\n"

/* Most of these replace a client's roots, so the bundle holds the host's as well. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
    "PIP_CERT",      "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE", "DENO_CERT",      "NODE_EXTRA_CA_CERTS"};

void network_guest_files(const Vm *vm, const char *certificate, const Registries *registries,
                         WireBuffer *fields)
{
    g_autofree char *roots = trust_load();
    wire_fields_add(fields, "file", BUNDLE "\n%s%s", certificate, roots);
    wire_fields_add(fields, "file", AUTHORITY "\n%s", certificate);
    /* A builder's disk becomes a layer that VMs share, so it must trust no VM's authority. */
    if (!builder_layer(vm))
        wire_fields_add(fields, "java-authority", AUTHORITY);
    wire_fields_add(fields, "file", APT_CONF "\nAcquire::https::CAInfo \"" BUNDLE "\";\n");
    wire_fields_add(fields, "file", NPMRC "\n" NPM_PREFIX "%s", registries->npmrc->str);
}

void network_guest_environment(const Registries *registries, WireBuffer *fields)
{
    for (gsize i = 0; i < G_N_ELEMENTS(bundle_variables); i++)
        wire_fields_add(fields, "env", "%s=" BUNDLE, bundle_variables[i]);
    wire_fields_add(fields, "env", "APT_CONFIG=" APT_CONF);
    if (registries->npmrc->len)
        wire_fields_add(fields, "env", "npm_config_globalconfig=" NPMRC);
    const char *name;
    json_t *value;
    json_object_foreach (registries->environment, name, value)
        wire_fields_add(fields, "env", "%s=%s", name, json_string_value(value));
}
