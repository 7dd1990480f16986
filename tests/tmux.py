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

    def click(self, text, button=0):
        """Buttons 64 and 65 are the wheel. The encoding is the one that the dashboard asked for."""
        lines = self.screen().splitlines()
        y = next(number for number, line in enumerate(lines) if text in line)
        x = lines[y].index(text)
        if self.variable("mouse_sgr_flag") == "1":
            press, release = (f"\033[<{button};{x + 1};{y + 1}{end}".encode() for end in "Mm")
        else:
            press, release = (b"\033[M" + bytes([32 + b, 33 + x, 33 + y]) for b in (button, 3))
        self.tmux("send-keys", "-H", *(press + release * (button < 64)).hex(" ").split())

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
