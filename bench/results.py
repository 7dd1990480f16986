"""What the benchmarks found, as plain data that can be stored between runs."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

FORMAT = 1
SECONDS = "s"
BYTES = "B"
BYTES_PER_SECOND = "B/s"


@dataclass
class Series:
    name: str
    samples: list[float]
    target: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Comparison:
    title: str
    unit: str
    ours: list[Series]
    others: list[Series]

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")

    def p95(self, series: Series) -> float:
        """The value that 95% of the runs matched or bettered, by nearest rank."""
        best_first = sorted(series.samples, reverse=self.more_is_better)
        return best_first[math.ceil(0.95 * len(best_first)) - 1]

    def ratio(self, ours: Series, other: Series) -> float:
        """How many times as good as the other vmctl is."""
        above, below = (ours, other) if self.more_is_better else (other, ours)
        return above.median / below.median if below.median else math.inf

    def within_target(self, ours: Series) -> bool:
        assert ours.target is not None
        return ours.median >= ours.target if self.more_is_better else ours.median <= ours.target


@dataclass
class Section:
    """The outcome of one module."""

    name: str
    title: str
    method: str
    date: str
    comparisons: list[Comparison] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why targets are missed, on any host
    failed: bool = False

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1))
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> "Section | None":
        stored = json.loads(path.read_text()) if path.exists() else {}
        if stored.pop("format", None) != FORMAT:
            return None
        for comparison in stored["comparisons"]:
            for side in ("ours", "others"):
                comparison[side] = [Series(**series) for series in comparison[side]]
        stored["comparisons"] = [Comparison(**each) for each in stored["comparisons"]]
        return Section(**stored)
