/* What the host and the guest agree on about npm install scripts. */
#pragma once

/* A link to the guest program, which the clients are told to run every script with. */
#define WIRE_SCRIPT_SHELL "/run/vmctl/bin/script-shell"

/* The setting packages.scripts as a JSON array. */
#define WIRE_APPROVED_SCRIPTS "/run/vmctl/approved-scripts.json"

/* An applet, which takes names of packages. */
#define WIRE_RUN_SKIPPED_SCRIPTS "run-skipped-scripts"
