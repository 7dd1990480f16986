"""The stock VM: q35, an initramfs, systemd, sshd and user-mode networking, built once."""

import fcntl
import hashlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import sealed
from home import Home

QEMU = "qemu-system-x86_64"
TOP = Path(__file__).resolve().parent.parent
BUILDER = TOP / "bench/build-stock.sh"
BOOT_TIME_LIMIT = 300
CONNECTION_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "LogLevel=ERROR",
    "HostName=127.0.0.1",
    "User=user",
    "ControlMaster=auto",
    "ControlPersist=yes",
)


def accelerator() -> str:
    """A KVM device can exist on a processor that cannot run guests, so the flags decide too."""
    capable = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    probe = subprocess.run(sealed.as_user(["test", "-w", "/dev/kvm"], "/"))
    return "kvm" if capable and probe.returncode == 0 else "tcg"


def c_constant(name: str) -> str:
    """A string macro of vmctl's, so that both guests have the same software and processor."""
    paths = (*TOP.glob("images/base/*.[ch]"), TOP / "core/machine-args.c")
    sources = "".join(path.read_text() for path in paths)
    definition = re.search(rf"#define {name}\b(.*)", sources.replace("\\\n", ""))
    assert definition, f"vmctl no longer defines {name}"
    return "".join(re.findall(r'"([^"]*)"', definition[1]))


def ensure_built() -> Path:
    recipe = [c_constant("DEBIAN_SUITE"), c_constant("PACKAGES")]
    digest = hashlib.sha256(repr(recipe).encode() + BUILDER.read_bytes()).hexdigest()
    folder: Path = sealed.ROOT / f"stock-{digest[:12]}"
    with open(sealed.ROOT / "stock.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print("Building the stock VM", flush=True)
            for outdated in sealed.ROOT.glob("stock-*"):
                shutil.rmtree(outdated)
            draft = Path(tempfile.mkdtemp(prefix="stock-", dir=sealed.ROOT))
            command = ["unshare", "--mount", BUILDER, draft, *recipe]
            subprocess.run(sealed.outside(command), check=True)
            draft.chmod(0o755)
            shutil.chown(draft / "key", sealed.USER)
            draft.rename(folder)
    return folder


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class StockVm:
    """Entering it boots it and runs a first command. What it writes to its disk is thrown away."""

    def __init__(self, home: Home, extra_arguments: tuple[str, ...] = ()) -> None:
        self._home = home
        self._port = free_port()
        built = ensure_built()
        kvm = accelerator() == "kvm"
        self.qemu_command = [
            *(QEMU, "-machine", "q35", "-nodefaults", "-display", "none", "-serial", "stdio"),
            *(
                "-accel",
                "kvm" if kvm else "tcg",
                "-cpu",
                "host" if kvm else c_constant("EMULATED_CPU"),
            ),
            *("-smp", str(min(os.cpu_count() or 1, 8)), "-m", "4G"),
            *("-kernel", f"{built}/vmlinuz", "-initrd", f"{built}/initrd.img"),
            *("-append", "root=/dev/vda rw quiet fsck.mode=skip console=ttyS0"),
            *("-drive", f"file={built}/disk.raw,format=raw,if=virtio,snapshot=on"),
            *("-nic", f"user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:{self._port}-:22"),
            *("-device", "virtio-rng-pci", *extra_arguments),
        ]
        options = (
            *CONNECTION_OPTIONS,
            f"Port={self._port}",
            f"IdentityFile={built}/key",
            f"ControlPath={home.path}/ssh-{self._port}",
        )
        self._options = ["-F", "/dev/null", *(f"-o{option}" for option in options)]

    def ssh(self, script: str) -> list[str]:
        """The command line that runs a script over the multiplexed connection."""
        return ["ssh", *self._options, "stock", script]

    def scp(self, source: str, destination: str) -> list[str]:
        """Likewise for a recursive copy. "stock:PATH" names the guest's side."""
        return ["scp", "-qr", *self._options, source, destination]

    def __enter__(self) -> "StockVm":
        start = time.perf_counter()
        self.process = self._home.popen(
            *self.qemu_command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        try:
            self._await_sshd()
            self._home.run(*self.ssh("true"))
        except BaseException:
            self.__exit__()
            raise
        self.boot_seconds = time.perf_counter() - start
        return self

    def _await_sshd(self) -> None:
        search = ["timeout", str(BOOT_TIME_LIMIT), "grep", "-qa", "sshd is ready"]
        found = subprocess.run(search, stdin=self.process.stdout).returncode == 0
        assert found, "the stock VM did not boot"

    def __exit__(self, *_: object) -> None:
        self._home.run("ssh", *self._options, "-O", "exit", "stock", check=False)
        self.process.kill()
        self.process.communicate()
