"""A VM gives memory and disk back, and says so when it or the host runs short."""

import subprocess

from home import wait_for

MIB = 1 << 20


def test_memory_and_disk_return_to_the_host(home):
    project = home.project()
    project.vmctl("up")
    before = project.json("status")
    fill = "dd if=/dev/urandom of=/tmp/seed bs=1M count=1; yes /tmp/seed | head -{} | xargs cat"
    project.guest(f"({fill.format(300)}) >/tmp/memory; ({fill.format(600)}) >~/cached; sync")
    full = project.json("status")
    assert full["memory_used"] > before["memory_used"] + 800 * MIB
    assert full["disk_used"] > before["disk_used"] + 550 * MIB

    project.guest("rm /tmp/memory")
    wait_for(lambda: project.json("status")["memory_used"] < before["memory_used"] + 225 * MIB, 120)
    project.guest("rm ~/cached; sync")
    wait_for(lambda: project.json("status")["disk_used"] < before["disk_used"] + 50 * MIB)


def test_an_out_of_memory_kill_comes_with_the_remedy(home):
    project = home.project()
    project.vmctl("config", "set", "vm.memory", "256M")
    assert project.guest("dd if=/dev/zero of=/dev/null bs=20M count=1 status=none").stderr == ""
    result = project.guest("exec tail /dev/zero", check=False)
    assert result.returncode == 137 and "config set vm.memory 512M" in result.stderr


def test_a_host_short_of_memory_refuses_a_start(home):
    project = home.project()
    short = home.write("meminfo", "MemTotal: 8000000 kB\nMemAvailable: 200000 kB\n")
    subprocess.run(["mount", "--bind", short, "/proc/meminfo"], check=True)
    try:
        assert "hibernate" in project.vmctl("up", check=False).stderr
    finally:
        subprocess.run(["umount", "/proc/meminfo"], check=True)
    project.vmctl("up")
