"""The real dashboard in a tmux server of its own."""

import itertools
import shlex

import sealed
from home import wait_for

_numbers = itertools.count()


class Dashboard:
    """After vmctl ends, its pane says with what status, and whether the modes are as before."""

    def __init__(self, folder, width=100, height=30, env=""):
        self.folder = folder
        self.socket = f"{folder.env['HOME']}/tmux-{next(_numbers)}"
        script = (
            f"modes=$(stty -g); env {env} {shlex.quote(str(sealed.VMCTL))}; echo status $?; "
            '[ "$modes" = "$(stty -g)" ] && echo modes kept; read _'
        )
        self.tmux("new-session", "-d", "-x", str(width), "-y", str(height), "sh", "-c", script)

    def tmux(self, *arguments, **options):
        command = ("tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments)
        return self.folder.run(*command, **options).stdout

    def variable(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def pid(self):
        return int(self.folder.run("pgrep", "-P", self.variable("pane_pid")).stdout)

    def screen(self, styled=False):
        return self.tmux("capture-pane", "-p", *(["-e", "-N"] * styled))

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, text):
        self.tmux("send-keys", "-l", text + "\r")

    def click(self, text):
        lines = self.screen().splitlines()
        y = next(number for number, line in enumerate(lines) if text in line)
        place = f"0;{lines[y].index(text) + 1};{y + 1}"
        self.tmux("send-keys", "-l", f"\033[<{place}M\033[<{place}m")

    def until(self, condition):
        try:
            return wait_for(lambda: condition(screen := self.screen()) and screen)
        except AssertionError:
            raise AssertionError(f"the screen stays at:\n{self.screen()}") from None

    def shows(self, *texts):
        return self.until(lambda screen: all(text in screen for text in texts))

    def hides(self, text):
        return self.until(lambda screen: text not in screen)

    def row_shows(self, *texts):
        def holds(line):
            return all(text in line for text in texts)

        return self.until(lambda screen: any(map(holds, screen.splitlines())))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server", check=False)
