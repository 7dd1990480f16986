#include "core/settings.h"

#include "core/recipe.h"
#include "images/base/image.h"

#include "core/keys.h"
#include "core/network.h"
#include "core/ports.h"
#include "gateway/packages-feed.h"

#define MIB ((gint64)1 << 20)
#define GIB ((gint64)1 << 30)

const Setting settings_table[] = {
    {"vm.cpus", SETTING_NUMBER, "0", "Processors; 0 is the host's, up to 8", .maximum = 64,
     .needs_restart = TRUE},
    {"vm.memory", SETTING_SIZE, "4G", "Memory; only what is used costs any", .minimum = 256 * MIB,
     .maximum = 512 * GIB, .needs_restart = TRUE},
    {"vm.disk", SETTING_SIZE, "64G", "Size of the data disk; only what is used costs any",
     .minimum = GIB, .maximum = 4096 * GIB, .needs_restart = TRUE},
    {"vm.image", SETTING_TEXT, "base", "The image that a new VM starts from", .needs_upgrade = TRUE,
     .check = image_check_name},
    {"vm.packages", SETTING_LIST, "", "Debian packages to add to the image", .needs_upgrade = TRUE,
     .check = recipe_check_package},
    {"vm.node", SETTING_TEXT, "", "A version of Node in place of the image's",
     .needs_upgrade = TRUE, .check = recipe_check_version},
    {"vm.python", SETTING_TEXT, "", "A version of Python in place of the image's",
     .needs_upgrade = TRUE, .check = recipe_check_version},
    {"vm.setup", SETTING_TEXT, "",
     "A shell command that root runs once on the image, with no share", .needs_upgrade = TRUE},
    {"vm.start", SETTING_TEXT, "", "A shell command that runs in the project at each start",
     .needs_restart = TRUE},
    {"vm.init", SETTING_CHOICE, "vmctl", "What the guest boots: systemd is for services",
     .choices = "vmctl, systemd", .needs_restart = TRUE},
    {"vm.sudo", SETTING_BOOL, "true", "Whether the guest's user may use sudo",
     .needs_restart = TRUE},

    {"vm.idle", SETTING_DURATION, "30m",
     "How long a VM may be idle before it hibernates; 0 for ever", .check = NULL},

    {"env.*", SETTING_TEXT, NULL, "A variable for every command in the VM", .check = NULL},

    {"share.guest-only", SETTING_LIST,
     "node_modules; .venv; .husky/_; .claude/settings.local.json*",
     "Folders and files of which the guest has its own", .check = NULL},
    {"share.protect", SETTING_LIST,
     "vmctl.conf; .envrc; .direnv; mise.toml; .mise.toml; mise.local.toml; .hg; .jj; "
     ".githooks; .husky; .pre-commit-config.yaml; lefthook*.yml; .lefthook*; "
     ".vscode; *.code-workspace; .devcontainer; .devcontainer.json; .idea; .zed; .helix; .exrc; "
     ".nvimrc; .nvim.lua; .lazy.lua; .dir-locals*.el; "
     ".mcp.json; .claude/settings*.json; .claude/hooks; .claude/commands; .claude/agents; "
     ".claude/skills; .codex; .cursor; .gemini; .opencode; opencode.json*; .aider.conf.yml; "
     ".windsurf; .kiro; .roo; .continue",
     "Paths that the guest cannot change, since the host runs them unasked", .check = NULL},
    {"share.unprotect", SETTING_LIST, "", "Protected paths that the guest may change all the same",
     .check = NULL},
    {"share.undo-budget", SETTING_SIZE, "2G",
     "Room, for each share, for copies of what the guest deletes or overwrites",
     .maximum = 4096 * GIB},
    {"share.hide", SETTING_LIST, ".env; .env.*",
     "Files that the guest cannot see, unless the host's git tracks them", .check = NULL},

    {"network.profile", SETTING_CHOICE, "registries", "What the guest may reach without a rule",
     .choices = "none, registries, public"},
    {"network.allow", SETTING_LIST, "", "Rules for what the guest may reach",
     .check = network_check_allow_rule},
    {"network.ask", SETTING_LIST, "", "Rules for what waits until you answer",
     .check = network_check_ask_rule},
    {"network.deny", SETTING_LIST, "", "Rules for what the guest may never reach",
     .check = network_check_deny_rule},

    {"packages.min-age", SETTING_DURATION, "3d",
     "How old a release on npm or PyPI must be before the guest may have it", .check = NULL},
    {"packages.allow", SETTING_LIST, "",
     "Releases, packages, scopes and registries that may be of any age",
     .check = package_check_approval},
    {"packages.scripts", SETTING_LIST, "", "npm packages whose install scripts run; * is all",
     .check = package_check_script_approval},
    {"packages.feed", SETTING_TEXT, "osv",
     "Where known malware is listed: osv, none, or URLs and paths between semicolons",
     .check = feed_check_setting},
    {"packages.ignore-advisories", SETTING_LIST, "", "IDs of the feed's records that are mistaken",
     .check = NULL},
    {"packages.cache-size", SETTING_SIZE, "10G", "Room for the downloads that all VMs share",
     .maximum = 4096 * GIB},

    {"ports.publish", SETTING_LIST, "",
     "Ports of the guest on the host's loopback, as [HOST:]GUEST", .check = ports_check,
     .heirs = HEIRS_NONE},
    {"ports.from-host", SETTING_LIST, "",
     "Ports of the host on the guest's loopback, as HOST[:GUEST]", .check = ports_check},

    {"ssh.sign", SETTING_TEXT, "", "The public key with which your agent signs the guest's commits",
     .check = keys_check, .heirs = HEIRS_FORKS},
    {"ssh.forward", SETTING_TEXT, "", "The public key with which the guest may log in",
     .check = keys_check, .heirs = HEIRS_FORKS},

    {0},
};
