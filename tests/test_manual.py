"""The reference, the man pages and the completions, against the program."""

import json
import re
import shutil

import pytest

import sealed
from home import Home

pytestmark = pytest.mark.one_host
COMPLETIONS = sealed.CHECKOUT / "data/completions"

# Each prints the candidates for the command line in $LINE.
BASH = f"""
    . {COMPLETIONS}/vmctl.bash
    read -ra COMP_WORDS <<<"$LINE."
    COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
    COMP_WORDS[-1]=${{COMP_WORDS[-1]%.}}
    _vmctl vmctl
    printf '%s\\n' "${{COMPREPLY[@]}}"
"""
FISH = f"set -p fish_complete_path {COMPLETIONS}; complete --do-complete $LINE | cut -f1"
# zsh completes only on a terminal. This one types the line, lists the matches and leaves.
ZSH = f"""
    zmodload zsh/zpty
    zpty shell zsh -fi
    zpty -w shell 'fpath=({COMPLETIONS} $fpath); autoload compinit; compinit -uD; bindkey -e'
    zpty -w shell 'compadd() {{ local -a hits; builtin compadd -O hits "$@";' \\
        'print -l -- $hits >>~/matches; builtin compadd "$@" }}; : >~/matches'
    zpty -w shell $LINE$'\\t\\C-a\\C-k'exit
    zpty -r shell >&2
    sort -u ~/matches
"""
SHELLS = {"bash": BASH, "fish": FISH, "zsh": ZSH}


@pytest.fixture(scope="module")
def home():
    with Home(seeded=False) as made:
        made.env["PATH"] = f"{sealed.VMCTL.parent}:{made.env['PATH']}"
        for name in ("apple", "apricot"):
            made.project(name).vmctl("config", "set", "vm.cpus", "1")
        yield made


def test_reference_is_current(home):
    generator = sealed.CHECKOUT / "data/make-manual.py"
    expected = home.run("/usr/bin/python3", generator, sealed.VMCTL, "reference.md").stdout
    stored = (sealed.CHECKOUT / "docs/reference.md").read_text()
    assert stored == expected, "run 'make -C build reference'"


def test_everything_in_the_reference_is_accepted(home):
    tables = json.loads(home.vmctl("describe").stdout)
    for verb in tables["verbs"]:
        options = [f"--{o['name']}" + "=1" * bool(o["value"]) for o in verb["options"]]
        assert verb["summary"] in home.vmctl(*verb["name"].split(), *options, "--help").stdout
    named = {setting["name"] for setting in tables["settings"] if "*" not in setting["name"]}
    assert named == set(home.json("config", "get"))


@pytest.mark.parametrize(("page", "words"), [("vmctl.1", "--timeout"), ("vmctl.conf.5", "vm.disk")])
def test_man_page_is_well_formed(home, page, words):
    shown = home.run("man", "--warnings", "--local-file", sealed.BUILD / "data" / page)
    assert words in shown.stdout
    assert shown.stderr == ""


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("line", "candidates"),
    [
        ("vmctl doc", ["doctor"]),
        ("vmctl config ", ["get", "set"]),
        ("vmctl --vm ap", ["apple", "apricot"]),
        ("vmctl --vm apple stop --f", ["--force"]),
        ("vmctl config set vm.me", ["vm.memory"]),
        ("vmctl config set vm.sudo ", ["false", "true"]),
        ("vmctl superv", []),
    ],
)
def test_completion(home, shell, line, candidates):
    offered = home.run(shutil.which(shell), "-c", SHELLS[shell], env={"LINE": line}, timeout=60)
    assert sorted(offered.stdout.split()) == candidates, offered.stderr


def test_the_debian_package_names_all_that_the_run_script_installs():
    implied = {"autoconf", "automake", "gcc", "libc6-dev", "make"}
    needed = set((sealed.CHECKOUT / "packages/run.txt").read_text().split()) - implied
    control = (sealed.CHECKOUT / "debian/control").read_text()
    assert needed - set(re.findall(r"^ ([\w.+-]+)", control, re.MULTILINE)) == set()
