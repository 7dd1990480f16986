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
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Self
from xml.sax.saxutils import quoteattr

import sealed
from home import Home, wait_for

QEMU = "qemu-system-x86_64"
TOP = Path(__file__).resolve().parent.parent
BUILDER = TOP / "bench/build-stock.sh"
BOOT_TIME_LIMIT = 300
CPUS = min(os.cpu_count() or 1, 8)
MEMORY_GIB = 4
KERNEL_OPTIONS = "root=/dev/vda rw quiet fsck.mode=skip console=ttyS0"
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

    def __init__(
        self, home: Home, extra_arguments: tuple[str, ...] = (), kernel_options: str = ""
    ) -> None:
        self._kernel_options = f"{KERNEL_OPTIONS} {kernel_options}"
        self._home = home
        self._port = free_port()
        self._built = built = ensure_built()
        self._accelerator = accelerator()
        self._hardware = [
            *("-cpu", "host" if self._accelerator == "kvm" else c_constant("EMULATED_CPU")),
            *("-drive", f"file={built}/disk.raw,format=raw,if=virtio,snapshot=on"),
            *("-netdev", f"user,id=net,hostfwd=tcp:127.0.0.1:{self._port}-:22"),
            *("-device", "virtio-net-pci,netdev=net", "-device", "virtio-rng-pci"),
            *extra_arguments,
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

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._prepare(cleanup)
            start = time.perf_counter()
            console = self._start(cleanup)
            search = ["timeout", str(BOOT_TIME_LIMIT), "grep", "-qa", "sshd is ready"]
            assert subprocess.run(search, stdin=console).returncode == 0, "the guest did not boot"
            self._home.run(*self.ssh("true"))
            self.boot_seconds = time.perf_counter() - start
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._home.run("ssh", *self._options, "-O", "exit", "stock", check=False)
        self._cleanup.close()

    def _spawn(self, cleanup: ExitStack, *argv: str | Path) -> "subprocess.Popen[bytes]":
        process: subprocess.Popen[bytes] = cleanup.enter_context(
            self._home.popen(*argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        )
        cleanup.callback(process.kill)
        return process

    def _prepare(self, cleanup: ExitStack) -> None:
        """What a user would have ready, and so is not timed."""

    def _start(self, cleanup: ExitStack) -> IO[bytes] | None:
        """Returns the guest's console."""
        self.process = self._spawn(
            cleanup,
            *(QEMU, "-machine", "q35", "-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-accel", self._accelerator, "-smp", str(CPUS), "-m", f"{MEMORY_GIB}G"),
            *("-kernel", self._built / "vmlinuz", "-initrd", self._built / "initrd.img"),
            *("-append", self._kernel_options, *self._hardware),
        )
        return self.process.stdout


class LibvirtVm(StockVm):
    """The same machine, started with virsh through the user's own daemon, which is running."""

    def _virsh(self, *arguments: str | Path, check: bool = True) -> bool:
        command = ("virsh", "--connect", "qemu:///session", *arguments)
        environment = {"LIBVIRT_AUTOSTART": "0"}
        return bool(self._home.run(*command, check=check, env=environment).returncode == 0)

    def _prepare(self, cleanup: ExitStack) -> None:
        self._console = self._home.write("console", "")
        arguments = "".join(f"<qemu:arg value={quoteattr(word)}/>" for word in self._hardware)
        self._domain = self._home.write(
            "domain.xml",
            f"""<domain type="{"kvm" if self._accelerator == "kvm" else "qemu"}"
                    xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
              <name>stock</name><memory unit="GiB">{MEMORY_GIB}</memory><vcpu>{CPUS}</vcpu>
              <os>
                <type machine="q35">hvm</type><cmdline>{self._kernel_options}</cmdline>
                <kernel>{self._built}/vmlinuz</kernel><initrd>{self._built}/initrd.img</initrd>
              </os>
              <features><acpi/></features>
              <devices>
                <serial type="file"><source path="{self._console}" append="on"/></serial>
                <controller type="usb" model="none"/><memballoon model="none"/>
              </devices>
              <qemu:commandline>{arguments}</qemu:commandline>
            </domain>""",
        )
        # Otherwise libvirt leaves a logging daemon behind.
        self._home.write(".config/libvirt/qemu.conf", 'stdio_handler = "file"\nmax_core = 0\n')
        log = f"LIBVIRT_LOG_OUTPUTS=4:file:{self._home.path}/libvirtd.log"
        self._spawn(cleanup, "env", log, "/usr/sbin/libvirtd")
        wait_for(lambda: self._virsh("capabilities", check=False))
        self._virsh("domcapabilities", "--machine", "q35")

    def _start(self, cleanup: ExitStack) -> IO[bytes] | None:
        self._virsh("create", self._domain)
        cleanup.callback(self._virsh, "destroy", "stock")
        return self._spawn(cleanup, "tail", "--follow", "--bytes=+1", self._console).stdout


if __name__ == "__main__":
    sealed.enter()
    ensure_built()
