"""Images.

The base build is all of `vmctl image build`: the kernel, pnpm and uv, the file system and its seal.
**mmdebstrap alone** installs the same packages from the same mirror and keeps nothing. A project's
cost is what the state folder grows by from no VM to a stopped one that has run a command.
"""

from framework import BYTES, Bench, Way, time_call, time_vmctl
from home import Folder, Home

BUILD_TIMEOUT = 1200


def new_vm(project: Folder, setup: str) -> float:
    project.vmctl("rm", "--force", check=False)
    project.vmctl("config", "set", "vm.setup", setup)
    return time_vmctl(project, "exec", "--", "cat", "README", expect="hello")


def project_cost(home: Home) -> float:
    def used() -> int:
        return int(home.run("du", "-sB1", home.state).stdout.split()[0])

    before = used()
    project = home.project()
    project.guest("git status")
    project.vmctl("stop")
    return used() - before


def compare_builds(bench: Bench, project: Folder) -> None:
    packages = project.guest("apt-mark showmanual").stdout.split()
    sources = project.guest(
        r"sed -n '/^URIs: /{N;s/URIs:/deb/;s/\nSuites://;s/$/ main/p}' /etc/apt/sources.list.d/*"
    ).stdout
    project.vmctl("stop")
    online = bench.cleanup.enter_context(Home(online=True, seeded=False))

    def build() -> None:
        online.vmctl("image", "build", timeout=BUILD_TIMEOUT)

    def mmdebstrap() -> None:
        online.run(
            *("mmdebstrap", "--mode=unshare", "--variant=apt", "--include", ",".join(packages)),
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            *("trixie", "/dev/null", "-"),
            input=sources,
            timeout=BUILD_TIMEOUT,
        )

    bench.compare(
        "Building the base",
        Way("`vmctl image build`", lambda: time_call(build), runs=1),
        Way("mmdebstrap alone", lambda: time_call(mmdebstrap), target=1 / 1.5, runs=1),
    )


def run(bench: Bench) -> None:
    project = bench.home.project()
    recipe = "cp -a /usr/share/perl /opt"
    new_vm(project, recipe)
    bench.compare(
        "From no VM to a first command",
        Way("a cached recipe", lambda: new_vm(project, recipe)),
        Way("the plain base", lambda: new_vm(project, ""), target=1 / 1.1),
    )
    bench.compare(
        "Disk for a new project",
        Way("vmctl", lambda: project_cost(bench.home), target=10 << 20),
        unit=BYTES,
        runs=3,
    )
    if not bench.smoke:
        compare_builds(bench, project)
