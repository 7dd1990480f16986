"""Writes the reference, or a man page, from the program's own tables.

Usage: make-manual.py VMCTL reference.md|vmctl.1|vmctl.conf.5
"""

import itertools
import json
import subprocess
import sys

# In prose, `backquotes` mark literal text.
OVERVIEW = [
    "`vmctl` runs commands in a microVM of the current repository's own. Without `--vm NAME`, a "
    "command acts on the VM of the repository around the current folder, or of the folder itself "
    "if there is no repository. Every command takes `--vm NAME` and `--help`.",
]
STATUSES = {
    "0": "Success",
    "1": "The command failed, or a check found a fault",
    "124": "`exec`, `run`: the time ran out",
    "125": "`exec`, `run`, `shell`: vmctl itself failed",
    "126, 127": "The guest's program cannot be run, or was not found",
    "128 + N": "Signal N ended the guest's program",
    "other": "The status of the guest's program",
}
VARIABLES = {
    "VMCTL_HOME": "One folder for all state and your own settings, in place of the XDG folders",
    "XDG_DATA_HOME": "VMs, disks and images are kept in `vmctl` under it",
    "XDG_CACHE_HOME": "Templates and downloads are kept in `vmctl` under it",
    "XDG_CONFIG_HOME": "Your own settings are kept in `vmctl` under it",
}
SETTINGS_OVERVIEW = [
    "A setting is named `GROUP.KEY`. In a file it is a line `KEY = VALUE` under a line `[GROUP]`. "
    "Each of these overrides the one before: the default, your own file "
    "(`vmctl config set --global`), the project's `vmctl.conf`, and `vmctl config set`. "
    "The project's file is only a proposal until `vmctl trust` adopts it.",
    "A size is written like `4G` and a duration like `3d`. A list has entries between semicolons "
    "or commas; it adds to the list that it overrides, and `!ENTRY` takes an entry out.",
]


def usage(verb):
    return f"vmctl {verb['name']} {verb['operands']}".strip()


def option_usage(option):
    return f"--{option['name']} {option['value'] or ''}".strip()


def areas(tables):
    return itertools.groupby(tables["verbs"], lambda verb: verb["area"])


def kind(setting):
    choices = (setting["choices"] or "").split(", ")
    return ", ".join(f"`{choice}`" for choice in choices if choice) or setting["type"]


def default(setting):
    return f"`{setting['default']}`" if setting["default"] else "none"


def meaning(setting):
    return f"{setting['summary']}." + " Takes effect at the next start." * setting["needs_restart"]


def markdown_table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)


def markdown_verb(verb):
    options = [f"`{option_usage(option)}`: {option['summary']}" for option in verb["options"]]
    return [f"`{usage(verb)}`", verb["summary"], "<br>".join(options)]


def reference(tables):
    blocks = [
        "# Reference",
        "`make -C build reference` writes this page from the program's tables.",
        "## Commands",
        *OVERVIEW,
    ]
    for area, verbs in areas(tables):
        rows = map(markdown_verb, verbs)
        blocks += [f"### {area}", markdown_table(["Command", "What it does", "Options"], rows)]
    settings = [[f"`{s['name']}`", kind(s), default(s), meaning(s)] for s in tables["settings"]]
    blocks += [
        "## Settings",
        *SETTINGS_OVERVIEW,
        markdown_table(["Setting", "Value", "Default", "Meaning"], settings),
        "## Exit status",
        markdown_table(["Status", "Meaning"], STATUSES.items()),
        "## Environment",
        markdown_table(["Variable", "Meaning"], [(f"`{k}`", v) for k, v in VARIABLES.items()]),
    ]
    return "\n\n".join(blocks)


def roff(text):
    escaped = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")
    pieces = escaped.split("`")
    return "\\&" + "".join(f"\\fB{p}\\fR" if i % 2 else p for i, p in enumerate(pieces))


def roff_item(term, text):
    return f".TP\n{roff(f'`{term}`')}\n{roff(text)}"


def roff_page(name, section, purpose, body, see_also):
    heading = [f'.TH {name.upper()} {section} "" vmctl', ".nh", ".ad l"]
    name_section = [".SH NAME", f"{name} \\- {purpose}"]
    return "\n".join([*heading, *name_section, *body, ".SH SEE ALSO", roff(see_also)])


def command_page(tables):
    body = [".SH SYNOPSIS", roff("`vmctl` [`--vm` NAME] COMMAND"), ".SH DESCRIPTION"]
    body += [*map(roff, OVERVIEW), ".SH COMMANDS"]
    for area, verbs in areas(tables):
        body.append(f".SS {area}")
        for verb in verbs:
            options = [roff_item(option_usage(each), each["summary"]) for each in verb["options"]]
            body += [roff_item(usage(verb), verb["summary"]), ".RS", *options, ".RE"]
    body += [".SH EXIT STATUS", *itertools.starmap(roff_item, STATUSES.items())]
    body += [".SH ENVIRONMENT", *itertools.starmap(roff_item, VARIABLES.items())]
    return roff_page("vmctl", 1, "a microVM for each repository", body, "`vmctl.conf`(5)")


def settings_page(tables):
    body = [".SH DESCRIPTION", "\n.PP\n".join(map(roff, SETTINGS_OVERVIEW)), ".SH SETTINGS"]
    for each in tables["settings"]:
        text = f"{meaning(each)} Value: {kind(each)}. Default: {default(each)}."
        body.append(roff_item(each["name"], text))
    return roff_page("vmctl.conf", 5, "settings for vmctl", body, "`vmctl`(1)")


if __name__ == "__main__":
    pages = {"reference.md": reference, "vmctl.1": command_page, "vmctl.conf.5": settings_page}
    program, page = sys.argv[1:]
    print(pages[page](json.loads(subprocess.check_output([program, "describe"]))))
