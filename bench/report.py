"""Writes results as docs/performance.md and its chart."""

import math
import os
import platform
import re
import subprocess
from html import escape
from pathlib import Path

from results import BYTES, BYTES_PER_SECOND, SECONDS, Comparison, Section, Series
from stock import QEMU, accelerator

INTRODUCTION = """\
# Performance

`bench/run` writes this page; `bench/run NAME` measures one section again. vmctl has its default
settings unless a row says otherwise. The ways in each table are taken in turn in one run, as an
ordinary user, in a network namespace with no route out.

A ratio says how many times as good as the comparison vmctl's median is, so above 1 is better.
The p95 is the value that 95% of the runs matched or bettered; with under 20 runs it is the worst.

![vmctl's ratio to each comparison](performance.svg)

The **stock VM** is what a careful user would build by hand: QEMU's q35 machine with virtio devices
and user-mode networking, booting Debian's cloud kernel directly with a minimal initramfs into
systemd and sshd. It has the same packages, processors, memory and accelerator as vmctl's guest.
`bench/build-stock.sh` builds it. Its kernel keeps Debian's hardening, which vmctl's guest
[does without](architecture.md#emulation).
"""


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def quantity(value: float, unit: str) -> str:
    if unit == SECONDS and value < 1:
        return f"{figure(value * 1000)} ms"
    if unit in (BYTES, BYTES_PER_SECOND):
        return f"{figure(value / 2**20)} Mi{unit}"
    return f"{figure(value)} {unit}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def ratio_cell(comparison: Comparison, ours: Series, other: Series) -> str:
    ratio = comparison.ratio(ours, other)
    if other.target is None:
        return f"{figure(ratio)}×"
    return f"{figure(ratio)}× (target {figure(other.target)}×: {verdict(ratio >= other.target)})"


def table(comparison: Comparison) -> str:
    unit = comparison.unit
    ratio_headings = [f"Ratio to {other.name}" for other in comparison.others]
    rows = [[comparison.title, "Runs", "Median", "p95", *ratio_headings]]
    rows.append(["---"] * len(rows[0]))
    for index, series in enumerate((*comparison.ours, *comparison.others)):
        median = quantity(series.median, unit)
        ratios = [""] * len(comparison.others)
        if index < len(comparison.ours):
            ratios = [ratio_cell(comparison, series, other) for other in comparison.others]
            if series.target is not None:
                met = verdict(comparison.within_target(series))
                median += f" (target {quantity(series.target, unit)}: {met})"
        p95 = quantity(comparison.p95(series), unit)
        rows.append([series.name, str(len(series.samples)), median, p95, *ratios])
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows
    )


def section_text(section: Section) -> str:
    paragraphs = [
        f"## {section.title}",
        section.method,
        *map(table, section.comparisons),
        *section.notes,
        *section.reasons,
        "This benchmark failed before its end, so figures are missing." * section.failed,
        f"Measured on {section.date} with `bench/run {section.name}`.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def host_text() -> str:
    qemu = subprocess.check_output([QEMU, "--version"], text=True).split()[3]
    return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, QEMU {qemu}"


def hardware_text() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = platform.release().split("-")[0]
    how = {"kvm": "KVM", "tcg": "TCG (emulation, no KVM)"}[accelerator()]
    return (
        f"## Hardware\n\n{os.cpu_count()} cores of {processor[1] if processor else 'x86-64'}, "
        f"{memory:.0f} GiB, Linux {kernel}, {host_text()} with {how}.\n"
    )


def mark_as_repeated(section: Section) -> None:
    """For a section of the Debian 13 container's, which follows this host's on the page."""
    section.name = f"--debian13 {section.name}"
    section.title += ", on Debian 13"
    section.method = f"The same, in a container on that machine: {host_text()}."
    section.reasons.clear()
    for comparison in section.comparisons:
        comparison.title += ", on Debian 13"


def chart(sections: list[Section]) -> str:
    """Bars on a logarithmic axis, starting at 1, with a tick at each target."""
    label_width, axis_width, step, lowest, highest = 620, 360, 20, 0.1, 1000

    def x(ratio: float) -> int:
        position = math.log(min(max(ratio, lowest), highest) / lowest) / math.log(highest / lowest)
        return round(label_width + position * axis_width)

    def text(left: int, top: int, words: str, style: str = "") -> str:
        return f'<text x="{left}" y="{top}" {style}>{escape(words.replace("`", ""))}</text>'

    shapes = []
    y = 2 * step
    for comparison in (each for section in sections for each in section.comparisons if each.others):
        y += step + 4
        shapes.append(text(8, y, comparison.title, 'font-weight="bold"'))
        for ours, other in ((a, b) for a in comparison.ours for b in comparison.others):
            y += step
            ratio = comparison.ratio(ours, other)
            left, right = sorted((x(1), x(ratio)))
            colour = "#d55e00" if other.target and ratio < other.target else "#0072b2"
            shapes += [
                text(24, y, f"{ours.name}, against {other.name}"),
                f'<rect x="{left}" y="{y - 11}" width="{max(right - left, 1)}" height="13" '
                f'fill="{colour}"/>',
                text(max(right, x(other.target or 1)) + 6, y, f"{figure(ratio)}×"),
            ]
            if other.target:
                shapes.append(f'<path d="M{x(other.target)} {y - 14}v19" stroke="black"/>')

    axis = [text(8, step, "Times as good as the comparison. Black ticks: targets. Orange: missed.")]
    for mark in (0.1, 1, 10, 100, 1000):
        axis.append(f'<path d="M{x(mark)} {2 * step + 6}V{y + 8}" stroke="#ccc"/>')
        axis.append(text(x(mark), 2 * step, f"{mark:g}×", 'text-anchor="middle"'))
    size = f'width="{label_width + axis_width + 60}" height="{y + step}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
            'font-size="13">',
            f'<rect {size} fill="white"/>',
            *axis,
            *shapes,
            "</svg>\n",
        ]
    )


def write(folder: Path, sections: list[Section]) -> None:
    folder.mkdir(exist_ok=True)
    page = [INTRODUCTION, hardware_text(), *map(section_text, sections)]
    (folder / "performance.md").write_text("\n".join(page))
    (folder / "performance.svg").write_text(chart(sections))
