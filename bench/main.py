"""Runs benchmark modules one after another and writes the report."""

import argparse
import datetime
import functools
import importlib
import inspect
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import report
import sealed
from framework import Bench
from home import Home, ensure_seed
from results import Section
from stock import StockVm

TOP = Path(__file__).resolve().parent.parent
STORED = TOP / "build/bench"
HEADLINES = ("start", "exec")
MODULE_TIME_LIMIT = 600


def module_names() -> list[str]:
    names = sorted(path.stem.removeprefix("bench_") for path in TOP.glob("bench/bench_*.py"))
    return [name for name in HEADLINES if name in names] + [
        name for name in names if name not in HEADLINES
    ]


def give_up(*_: object) -> None:
    raise TimeoutError(f"the module took more than {MODULE_TIME_LIMIT} s")


def run_module(name: str, smoke: bool, stock: Callable[[], StockVm]) -> Section:
    """A module that fails keeps the comparisons that it had finished."""
    section = Section(name, name, "", datetime.date.today().isoformat())
    try:
        module = importlib.import_module(f"bench_{name}")
        title, _, method = (inspect.getdoc(module) or name).partition("\n")
        section.title, section.method = title.rstrip("."), method.strip()
        with ExitStack() as cleanup:
            signal.alarm(MODULE_TIME_LIMIT)
            try:
                module.run(Bench(section, smoke, cleanup, stock))
            finally:
                signal.alarm(0)
    except Exception:
        traceback.print_exc()
        section.failed = True
    return section


def write_report(names: list[str]) -> None:
    folders = (STORED, STORED / "debian13")
    sections = [Section.load(folder / f"{name}.json") for name in names for folder in folders]
    report.write(TOP / "docs", [section for section in sections if section])


def main() -> int:
    known = module_names()
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Runs benchmarks and writes docs/performance.md. Modules that are not named "
        f"keep the figures of their last run in {STORED}.",
    )
    parser.add_argument("--smoke", action="store_true", help="run each way once; write nothing")
    parser.add_argument("--report-only", action="store_true", help="run nothing; write the page")
    parser.add_argument("--for-other-host", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no module {', '.join(unknown)}; there are {', '.join(known)}")

    if options.report_only:
        write_report(known)
        return 0

    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    sealed.enter()
    ensure_seed()
    failed = []
    with ExitStack() as cleanup:

        @functools.cache
        def stock() -> StockVm:
            return cleanup.enter_context(StockVm(cleanup.enter_context(Home(seeded=False))))

        for name in options.names or known:
            start = time.monotonic()
            section = run_module(name, options.smoke, stock)
            if options.for_other_host:
                report.mark_as_repeated(section)
            print(report.section_text(section))
            print(f"({name} took {time.monotonic() - start:.0f} s)\n", flush=True)
            failed += [name] * section.failed
            if not options.smoke:
                section.save(STORED / f"{name}.json")

    if not options.smoke:
        write_report(known)
    if failed:
        print(f"These modules failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
