"""What a benchmark module works with.

A module bench/bench_NAME.py has a function `run(bench: Bench) -> None`. Its docstring goes into
docs/performance.md: the first line as a heading, the rest as the method.

    def run(bench: Bench) -> None:
        project = bench.home.project()
        bench.compare(
            "A command that does nothing",
            Way("vmctl exec", lambda: time_vmctl(project, "exec", "--", "true")),
            Way("SSH", lambda: time_command(project, *bench.stock.ssh("true")), target=5),
        )

Modules run in the tests' sealed network, and their commands as the tests' ordinary user.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import sealed
from home import Folder, Home
from results import BYTES, BYTES_PER_SECOND, SECONDS, Comparison, Section, Series
from stock import StockVm

__all__ = [
    "BYTES",
    "BYTES_PER_SECOND",
    "SECONDS",
    "Bench",
    "Way",
    "time_call",
    "time_command",
    "time_vmctl",
]

# The shell does the timing, so that becoming the user is not counted.
STOPWATCH = 'a=$EPOCHREALTIME; "$@" || exit; printf "\\n%s %s" "$a" "$EPOCHREALTIME" >&2'


@dataclass
class Way:
    """One way to do the work. `measure` does it once, set-up included, and returns the figure.

    On a comparison, `target` is how many times as good as it vmctl should be: 2 for twice as
    fast, 0.8 for 80% of its rate, 1 / 1.3 for within 1.3 times. On a way of vmctl's own it is a
    bound on the median. `runs` caps the runs of a slow way, which then has no warm-up either.
    """

    name: str
    measure: Callable[[], float]
    target: float | None = None
    runs: int | None = None


class Bench:
    def __init__(
        self, section: Section, smoke: bool, cleanup: ExitStack, stock: Callable[[], StockVm]
    ) -> None:
        self.smoke = smoke  # only checking that the module works: use small inputs
        self.cleanup = cleanup  # unwound when the module ends
        self._section = section
        self._stock = stock

    @cached_property
    def home(self) -> Home:
        """A new home with the base image in it. Its VMs are stopped when the module ends."""
        made: Home = self.cleanup.enter_context(Home())
        return made

    @property
    def stock(self) -> StockVm:
        """The stock VM, booted on first use and shared by all modules."""
        return self._stock()

    def compare(
        self,
        title: str,
        ours: Way | Sequence[Way],
        *others: Way,
        unit: str = SECONDS,
        runs: int = 10,
        warm_up: bool = True,
    ) -> None:
        """Measures the ways in turn, so that a busy moment hits all alike.

        A unit that ends in "/s" is a rate, of which more is better.
        """
        ways = [*([ours] if isinstance(ours, Way) else ours), *others]
        series = [Series(way.name, [], way.target) for way in ways]
        for way in ways:
            if warm_up and not self.smoke and way.runs is None:
                way.measure()
        runs = 1 if self.smoke else runs
        for turn in range(runs):
            for way, each in zip(ways, series, strict=True):
                # Spreads a slow way's few runs over the turns.
                if len(each.samples) * runs <= turn * (way.runs or runs):
                    each.samples.append(way.measure())
        split = len(ways) - len(others)
        self._section.comparisons.append(Comparison(title, unit, series[:split], series[split:]))

    def note(self, markdown: str) -> None:
        """Adds a paragraph under the module's tables, such as where the time goes."""
        self._section.notes.append(markdown)

    def reason(self, markdown: str) -> None:
        """The same for a paragraph with no figure of this run's, which the page has only once."""
        self._section.reasons.append(markdown)


def time_call(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_command(folder: Folder, *argv: str | Path, expect: str | None = None) -> float:
    """Seconds from a host command's start to its exit. It must succeed, and print `expect`."""
    result = folder.run("bash", "-c", STOPWATCH, "bash", *argv)
    assert expect is None or result.stdout.strip() == expect, (argv, result.stdout[:200])
    start, end = result.stderr.rsplit("\n", 1)[1].split()
    return float(end) - float(start)


def time_vmctl(folder: Folder, *arguments: str | Path, expect: str | None = None) -> float:
    return time_command(folder, sealed.VMCTL, *arguments, expect=expect)
