"""shell and exec on a terminal, typed into from a real interactive shell."""

import fcntl
import os
import pty
import select
import struct
import termios
import time

import pytest

from home import wait_for
from sealed import VMCTL


class Terminal:
    def __init__(self, folder):
        self.master, slave = pty.openpty()
        self.resize(43, 132)
        self.shown = b""
        self.shell = folder.popen(
            *("setsid", "--ctty", "bash", "--norc", "--noediting", "-i"),
            env={"V": str(VMCTL), "PS1": "host> ", "TERM": "xterm-256color"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self.expect(b"host> ")

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        """Returns what was shown before the text."""
        deadline = time.monotonic() + 60
        while text not in self.shown:
            assert time.monotonic() < deadline, (text, self.shown)
            if select.select([self.master], [], [], 0.1)[0]:
                self.shown += os.read(self.master, 65536)
        before, _, self.shown = self.shown.partition(text)
        return before

    def run(self, line):
        self.type(line + b"\n")
        return self.expect(b"host> ")


@pytest.fixture
def terminal(project):
    made = Terminal(project)
    yield made
    os.close(made.master)
    made.shell.wait(timeout=30)


def test_shell_has_a_terminal_that_follows_the_window(terminal):
    modes = termios.tcgetattr(terminal.master)
    terminal.type(b"$V shell\n")
    terminal.expect(b"$ ")
    terminal.type(b"echo $TERM $(stty size)\n")
    terminal.expect(b"xterm-256color 43 132")
    terminal.resize(30, 90)
    terminal.type(b"until [ \"$(stty size)\" = '30 90' ]; do sleep 0.1; done; exit 5\n")
    terminal.expect(b"host> ")
    assert b"status=5" in terminal.run(b"echo status=$?")
    assert termios.tcgetattr(terminal.master) == modes


def test_each_stream_is_a_terminal_only_if_it_is_one_here(terminal):
    probe = b"$V exec -- sh -c 'for n in 0 1 2; do [ -t $n ] && s=${s}T || s=${s}-; done; echo =$s'"
    assert b"=TTT" in terminal.run(probe)
    assert b"=T-T" in terminal.run(probe + b" | cat")
    assert b"=-TT" in terminal.run(probe + b" </dev/null")


def test_interrupt_and_suspend(terminal):
    terminal.type(b"$V exec -- sh -c 'echo re\"\"ady; read a; echo got=$a; exec sleep 600'\n")
    terminal.expect(b"ready")
    terminal.type(b"\x1a")
    assert b"Stopped" in terminal.expect(b"host> ")
    terminal.type(b"fg\n")
    terminal.expect(b"sleep 600")
    terminal.type(b"more\n")
    terminal.expect(b"got=more")
    terminal.type(b"\x03")
    terminal.expect(b"host> ")
    assert b"status=130" in terminal.run(b"echo status=$?")


def test_a_guest_cannot_suspend_the_users_job(terminal):
    shown = terminal.run(b"$V exec -- sh -c 'kill -TSTP $$; echo went\"\"-on'")
    assert b"went-on" in shown and b"Stopped" not in shown


def test_full_screen_program(terminal):
    terminal.type(b"$V exec -- less README\n")
    terminal.expect(b"\x1b[?1049h")
    terminal.expect(b"hello")
    terminal.type(b"q")
    assert b"\x1b[?1049l" in terminal.expect(b"host> ")


def test_colours_pass_and_the_clipboard_does_not(terminal):
    shown = terminal.run(rb"$V exec -- printf '\033[31mred\033]52;c;aGk=\a\033[?1000h'")
    assert b"\x1b[31mred" in shown
    assert b"\x1b]52" not in shown
    assert b"\x1b[?1000l" in shown


def test_answers_to_the_guest_do_not_reach_the_hosts_shell(terminal):
    def timely_attempt():
        """vmctl waits 300 ms for the terminal's answer."""
        terminal.type(rb"$V exec -- printf '\033[6n'" + b"\n")
        began = time.monotonic()
        terminal.expect(b"\x1b[6n")
        terminal.expect(b"\x1b[5n")
        terminal.type(b"\x1b[1;1R\x1b[0n")
        was_late = time.monotonic() - began > 0.25
        terminal.expect(b"host> ")
        shown = terminal.run(b"true")
        return not (was_late and b"not found" in shown) and shown

    assert b"not found" not in wait_for(timely_attempt)


def test_rm_asks_first(project, terminal):
    terminal.type(b"$V rm\n")
    assert b"home folder" in terminal.expect(b"[y/N]")
    terminal.run(b"n")
    assert project.json("status")["state"] == "running"


def test_modes_are_restored_when_the_vm_dies(project, terminal):
    modes = termios.tcgetattr(terminal.master)
    terminal.type(b"$V exec -- sh -c 'echo re\"\"ady; sleep 600'\n")
    terminal.expect(b"ready")
    assert termios.tcgetattr(terminal.master) != modes
    project.vmctl("stop", "--force")
    assert b"was stopped" in terminal.expect(b"host> ")
    assert termios.tcgetattr(terminal.master) == modes
