"""A real tree in the share.

The tree is the host's `/usr/include` and the source of vmctl's scanner. Each command is timed from
the host, after one run that is not counted. The build compiles the scanner against the tree's
headers; under emulation it is nearly all the compiler's own work. Plain virtiofs and the guest's
own disk are as under "Git", with `cache=auto`.
"""

from contextlib import ExitStack

import sealed
from framework import Bench, Way, time_command, time_vmctl
from plain_virtiofs import stock_with_share

INCLUDE = "-I. -isystem include -isystem include/x86_64-linux-gnu"
WORK = {
    "Listing": "find include -type f -size +1k >/dev/null",
    "Reading": "find include -type f -exec cat {} + >/dev/null",
    "Searching": "grep -rlF AT_FDCWD include >/dev/null",
    "Building": f"cc -D_GNU_SOURCE -pipe {INCLUDE} -r containment-check/[dfm]*.c -o $(mktemp)",
}


def run(bench: Bench) -> None:
    project = bench.home.project()
    sources = [sealed.CHECKOUT / name for name in ("containment-check", "guest", "wire")]
    project.run("cp", "-r", "/usr/include", *sources, ".")
    count = sum(path.is_file() for path in project.path.glob("include/**/*"))
    with ExitStack() as stack:
        stock = stock_with_share(bench.home, stack, project, cached=True)

        def compare(title: str, script: str) -> None:
            def in_stock(folder: str) -> float:
                return time_command(project, *stock.ssh(f"cd {folder} && {script}"))

            bench.compare(
                title,
                Way("vmctl", lambda: time_vmctl(project, "exec", "--", "sh", "-c", script)),
                Way("Plain virtiofs", lambda: in_stock("/plain"), target=2),
                Way("The guest's own disk", lambda: in_stock("/own")),
                runs=3,
            )

        first = time_vmctl(project, "exec", "--", "sh", "-c", WORK["Reading"])
        plain = time_command(project, *stock.ssh(f"cd /plain && {WORK['Reading']}"))
        for title, script in WORK.items():
            compare(title, script)
    bench.note(
        f"The headers are {count:,} files. The first reading, with nothing in the guest's cache, "
        f"took {first:.1f} s, and {plain:.1f} s on plain virtiofs. Afterwards the guest has the "
        "content, and what remains is a request to the host for each file that it opens."
    )
