"""The dashboard, in tmux, against real VMs."""

import os
import signal
import subprocess

import pytest

import sealed
from home import wait_for
from registries import NpmRegistry
from tmux import Dashboard


@pytest.fixture(scope="module")
def project(home, internet):
    internet.trust(home)
    home.write(".npmrc", "registry=https://mirror.test/npm/\n")
    home.project("other-日本語").vmctl("config", "set", "vm.sudo", "true")
    made = home.project("shop")
    made.vmctl("up")
    return made


@pytest.fixture
def board(project):
    with Dashboard(project, 130, 40) as opened:
        opened.shows("╭ shop ─", "running")
        yield opened


def test_without_a_terminal_it_prints_the_help(home):
    assert home.vmctl().stdout == home.vmctl("--help").stdout != ""


def test_a_newcomer_makes_uses_and_deletes_a_vm(own_home):
    project = own_home.project("first")
    with Dashboard(own_home, 80, 24) as board:
        board.shows("There is no VM yet", "Press n")
        board.press("n")
        board.enter("~/missing")
        board.shows("cannot use")
        board.press("Enter", "n")
        board.enter("~/first")
        board.shows("new VM: done", "running")
        board.press("s")
        board.hides("Overview")
        board.enter("echo $((6 * 7)) > answer; exit")
        board.shows("Overview", "main +1")
        assert (project.path / "answer").read_text() == "42\n"

        for key, state in (("p", "paused"), ("p", "running")):
            board.press(key)
            board.row_shows("first", state)
            assert project.json("status")["state"] == state
        board.press("x")
        board.shows("Shut the VM down?")
        board.press("y")
        board.row_shows("first", "stopped")
        board.press("u")
        board.shows("start · first: done")
        for answer, outcome, left in (("n", "cancelled", 1), ("y", "There is no VM yet", 0)):
            board.press("D")
            board.shows("Delete the VM")
            board.press(answer)
            board.shows(outcome)
            assert len(own_home.json("ls")) == left


def test_filter_sort_mouse_and_resize(board):
    board.press("/", "日")
    board.shows("1 of 2 VMs", "~/other-日本語", "╭ other ─")
    board.press("Escape")
    board.shows("2 VMs, by name")
    board.press(">")
    screen = board.shows("by state")
    assert screen.index("shop") < screen.index("other")
    board.click("shop")
    board.shows("╭ shop ─")
    board.press("Down")
    board.shows("╭ other ─")
    board.click("shop", button=64)
    board.shows("╭ shop ─")
    board.click("Snapshots")
    board.shows("There is no snapshot")
    board.tmux("resize-window", "-x", "170", "-y", "30")
    board.row_shows("2 VMs", "╭ shop ─")
    board.tmux("resize-window", "-x", "80", "-y", "24")
    board.press("?")
    board.shows("filter", "delete VM")


def test_one_key_settles_a_host(project, internet, board):
    site = internet.site("blocked.test")
    fetch = "curl -fsS https://blocked.test/"
    assert project.guest(fetch, check=False).returncode != 0 and site.connections == 0
    board.shows("A connection was blocked")
    board.press("3")
    board.shows("blocked.test:443", "a allow")
    board.press("a")
    board.row_shows("allowed", "blocked.test:443")
    project.guest(fetch)
    board.press("d")
    board.row_shows("denied", "blocked.test:443")
    assert project.guest(fetch, check=False).returncode != 0
    assert project.json("status")["network"]["traffic"]["received"] > 1000
    board.row_shows("shop", "↓", "↑")


def test_one_key_answers_a_question(project, internet, board):
    internet.site("asked.test")
    project.vmctl("net", "ask", "asked.test")
    command = (sealed.VMCTL, "exec", "--", "curl", "-fsS", "https://asked.test/")
    with project.popen(*command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as waiting:
        board.shows("waits for an answer")
        board.press("3")
        board.shows("asked.test", "a allow once")
        board.press("a")
        assert waiting.wait(60) == 0


def test_one_key_approves_a_package(project, internet, board):
    npm = NpmRegistry(internet.site("mirror.test"), "https://mirror.test/npm/")
    npm.publish("fresh", "1.0.0")
    npm.publish("fresh", "2.0.0", age=1)
    fetch = f"curl -fsS {npm.url}fresh"
    assert '"2.0.0"' not in project.guest(fetch).stdout
    board.press("4")
    board.shows("fresh@2.0.0", "a approve")
    board.press("a")
    board.shows("approve · shop: done")
    assert '"2.0.0"' in project.guest(fetch).stdout


def test_proposed_settings_ports_and_worktrees(project, board):
    project.write("vmctl.conf", "[network]\nallow = proposed.test\n")
    board.press("t")
    board.shows("+ network.allow = proposed.test")
    assert "proposed.test" not in project.vmctl("net", "ls").stdout
    board.press("y")
    board.shows("trust · shop: done")
    assert "proposed.test" in project.vmctl("net", "ls").stdout
    board.press("o")
    board.enter("8123")
    board.row_shows("shop", "running", "8123")
    board.press("w")
    board.enter("feature")
    board.row_shows("feature", "~/shop-feature")


def test_a_guests_text_stays_text(project, board):
    project.guest(r"touch $(printf 'a\033]2;owned\007b')")
    board.press("2")
    board.shows(r"a\x1b]2;owned\x07b")
    assert board.variable("pane_title") != "owned"


def test_commands_log_and_audit(project, board):
    project.vmctl("exec", "--detach", "--", "sleep", "777")
    board.press("6")
    board.shows("sleep 777", "d end")
    board.press("d")
    board.shows("End command")
    board.press("y")
    wait_for(lambda: project.json("ps") == [])
    board.press("8")
    board.shows("== supervisor")
    board.press("9")
    board.row_shows("command", "sleep 777")


def test_a_frozen_vm_is_marked_and_delays_nothing(project, board):
    supervisor = project.json("status")["pids"]["supervisor"]
    os.kill(supervisor, signal.SIGSTOP)
    try:
        board.press("6")
        board.row_shows("shop", "frozen")
        board.press("k")
        board.shows("╭ other ─", "No command is running")
    finally:
        os.kill(supervisor, signal.SIGCONT)
    board.row_shows("shop", "running")


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM, signal.SIGABRT])
def test_the_terminal_is_restored(board, ending):
    modes = ("alternate_on", "mouse_any_flag", "cursor_flag")
    assert [board.variable(mode) for mode in modes] == ["1", "1", "0"]
    if ending == "q":
        board.press("q")
    else:
        os.kill(board.pid(), ending)
    board.shows("modes kept")
    assert [board.variable(mode) for mode in modes] == ["0", "0", "1"]


def test_ascii_and_no_colour(project, board):
    assert "\033[36m" in board.screen(styled=True)
    with Dashboard(project, 130, 24, env="LC_ALL=C NO_COLOR=1") as plain:
        assert plain.shows("+ shop -", "other-???").isascii()
        assert "\033[36m" not in plain.screen(styled=True)


@pytest.mark.one_host
def test_check_snapshot_restore_and_fork(project, board):
    board.press("c")
    board.shows("check · shop: done", "pass, ")
    project.guest("echo before > ~/note")
    board.press("v")
    board.shows("snapshot · shop: done", "r restore")
    project.guest("echo after > ~/note")
    board.press("r")
    board.shows("Go back to the snapshot")
    board.press("y")
    board.shows("restore · shop: done")
    assert project.guest("cat ~/note").stdout == "before\n"
    board.press("f")
    board.enter("twin")
    board.shows("fork · shop: done", "3 VMs")
    board.row_shows("twin", "running")
