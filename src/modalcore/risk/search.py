"""The ranking of sensor layouts by total expected cost, on common random numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from modalcore._core.runner import run_tasks
from modalcore._core.threads import Progress
from modalcore.errors import InputError
from modalcore.risk.checkpoint import RankingCheckpoint, decode_risk, encode_risk
from modalcore.risk.evaluation import TIE_STD_ERRORS, Risk
from modalcore.risk.limits import MAX_LOCAL_RANKING_SAMPLES
from modalcore.risk.sampling import SEARCH_START_ROW

Sensors = tuple[int, ...]
RiskEstimator = Callable[[Sensors, int, int], Risk]
"""Maps `sensors`, `n_samples` and `start_row` to the layout's risk on those rows."""
_MAX_EXHAUSTIVE_LAYOUTS = 256  # in total, or of one sensor count
_N_BEST_PER_COUNT = 3
_MAX_SEARCH_LAYOUTS = 200_000
_MAX_TASK_SAMPLES = 200_000
# Each round of successive halving has four times the samples of the last, and a quarter of its layouts.
_ROUND_SAMPLE_COUNTS = (2_048, 8_192, 32_768)
_PROGRESS_TOTAL = 1000


@dataclass(frozen=True, eq=False, repr=False)
class LayoutRanking:
    """The result of `Study.rank_layouts`.

    Attributes
    ----------
    risks : tuple of Risk
        The layouts, including the empty one, in order of increasing total cost.
    exhaustive : bool
        Whether `risks` has every layout. Otherwise it has the best three found for each sensor count.
    n_tried : int
        Number of distinct layouts evaluated, including those of the search.
    """

    risks: tuple[Risk, ...]
    exhaustive: bool
    n_tried: int

    @property
    def best(self) -> Risk:
        """The layout with the lowest total cost."""
        return self.risks[0]

    @property
    def best_by_count(self) -> Mapping[int, Risk]:
        """A read-only mapping from each number of sensors to its best layout."""
        best_risks = {len(risk.sensors): risk for risk in reversed(self.risks)}
        return MappingProxyType(dict(sorted(best_risks.items())))

    @property
    def tied(self) -> tuple[Risk, ...]:
        """The best layout, and those that are statistically indistinguishable from it."""
        return tuple(filter(self.is_tied, self.risks))

    def is_tied(self, risk: Risk) -> bool:
        """Test whether a layout is statistically indistinguishable from the best.

        Parameters
        ----------
        risk : Risk
            One of `risks`.

        Returns
        -------
        bool
            Whether its total exceeds the best by at most two standard errors of the paired difference.
        """
        return risk.total - self.best.total <= TIE_STD_ERRORS * risk.paired_std_error(self.best)

    def __repr__(self) -> str:
        return (
            f"LayoutRanking({len(self.risks)} layouts, best={self.best.sensors}, "
            f"total={self.best.total:.4g}, exhaustive={self.exhaustive})"
        )


class _LocalSearch:
    """Greedy addition and swapping of sensors, with the layouts compared by successive halving."""

    def __init__(
        self,
        estimate_risk: RiskEstimator,
        n_candidates: int,
        executor: Any,
        checkpoint: RankingCheckpoint | None,
    ) -> None:
        self.estimate_risk = estimate_risk
        self.n_candidates = n_candidates
        self.executor = executor
        self.checkpoint = checkpoint
        self.totals: dict[tuple[Sensors, int], float] = {}  # by layout and sample count

    def find_best_layouts(self, smaller_layout: Sensors) -> list[Sensors]:
        """Return the best layouts with one sensor more: add one, then swap until no swap improves."""
        n_sensors = len(smaller_layout) + 1
        if math.comb(self.n_candidates, n_sensors) <= _MAX_EXHAUSTIVE_LAYOUTS:
            return self._run_successive_halving(itertools.combinations(range(self.n_candidates), n_sensors))
        best_layouts = self._run_successive_halving(self._list_extensions(smaller_layout))
        visited = set()
        while best_layouts[0] not in visited:
            layout = best_layouts[0]
            visited.add(layout)
            swaps = [swap for sensor in layout for swap in self._list_extensions(set(layout) - {sensor})]
            # A second pass keeps the noisy first round from eliminating the current best layouts.
            best_layouts = self._run_successive_halving([*best_layouts, *self._run_successive_halving(swaps)])
        return best_layouts

    def _list_extensions(self, layout: Collection[int]) -> list[Sensors]:
        return [tuple(sorted({*layout, added})) for added in range(self.n_candidates) if added not in layout]

    def _run_successive_halving(self, candidate_layouts: Iterable[Sensors]) -> list[Sensors]:
        layouts = sorted(set(candidate_layouts))
        for n_samples in _ROUND_SAMPLE_COUNTS:
            self._score_layouts(
                [layout for layout in layouts if (layout, n_samples) not in self.totals], n_samples
            )
            layouts.sort(key=lambda layout: self.totals[layout, n_samples])
            layouts = layouts[: max(len(layouts) // 4, 2 * _N_BEST_PER_COUNT)]
        return layouts[:_N_BEST_PER_COUNT]

    def _score_layouts(self, layouts: list[Sensors], n_samples: int) -> None:
        def compute_totals(pending: Sequence[Sensors]) -> Iterator[float]:
            shared_arguments = (self.estimate_risk, n_samples, SEARCH_START_ROW)
            risks = run_tasks(_estimate_layout_risk, pending, *shared_arguments, executor=self.executor)
            return (risk.total for risk in risks)

        for layout, total in _resume(layouts, compute_totals, self.checkpoint, f"total {n_samples}"):
            self.totals[layout, n_samples] = total


def _resume(
    layouts: Sequence[Sensors],
    compute_values: Callable[[Sequence[Sensors]], Iterable[Any]],
    checkpoint: RankingCheckpoint | None,
    label: str,
) -> Iterator[tuple[Sensors, Any]]:
    """Yield each layout with its JSON value: from the checkpoint, or else computed and appended to it."""
    pending = []
    for layout in layouts:
        value = None if checkpoint is None else checkpoint.get_value(f"{label} {layout}")
        if value is None:
            pending.append(layout)
        else:
            yield layout, value
    for layout, value in zip(pending, compute_values(pending), strict=True):
        if checkpoint is not None:
            checkpoint.append_value(f"{label} {layout}", value)
        yield layout, value


def rank_layouts(
    estimate_risk: RiskEstimator,
    estimate_search_risk: RiskEstimator,
    n_candidates: int,
    n_samples: int,
    max_sensors: int,
    executor: Any,
    progress: Progress | None,
    checkpoint: RankingCheckpoint | None,
) -> LayoutRanking:
    """Evaluate every layout if there are few. Otherwise search, and evaluate the best on other samples."""
    _check_search_size(n_candidates, max_sensors)
    sensor_counts = range(1, max_sensors + 1)
    n_layouts = sum(math.comb(n_candidates, count) for count in sensor_counts)
    is_exhaustive = n_layouts < _MAX_EXHAUSTIVE_LAYOUTS
    if executor is None:
        _check_total_samples(n_layouts if is_exhaustive else _N_BEST_PER_COUNT * max_sensors, n_samples)

    search = _LocalSearch(estimate_search_risk, n_candidates, executor, checkpoint)
    layouts: list[Sensors] = [()]
    best_layout: Sensors = ()
    for count in sensor_counts:
        if is_exhaustive:
            layouts += itertools.combinations(range(n_candidates), count)
            continue
        if progress:
            progress(_PROGRESS_TOTAL * (count - 1) // (max_sensors + 1), _PROGRESS_TOTAL)
        best_layouts = search.find_best_layouts(best_layout)
        layouts += best_layouts
        best_layout = best_layouts[0]

    def compute_risks(pending: Sequence[Sensors]) -> Iterable[dict[str, Any]]:
        # A long estimate uses all the threads by itself, and as a task it would delay Ctrl-C.
        if executor is None and n_samples > _MAX_TASK_SAMPLES:
            return (encode_risk(estimate_risk(sensors, n_samples, 0)) for sensors in pending)
        shared_arguments = (estimate_risk, n_samples, 0)
        return map(
            encode_risk, run_tasks(_estimate_layout_risk, pending, *shared_arguments, executor=executor)
        )

    search_fraction = 0 if is_exhaustive else max_sensors / (max_sensors + 1)
    risks_by_layout = {}
    for layout, values in _resume(layouts, compute_risks, checkpoint, f"risk {n_samples}"):
        risks_by_layout[layout] = decode_risk(values)
        if progress:
            done_fraction = search_fraction + (1 - search_fraction) * len(risks_by_layout) / len(layouts)
            progress(round(_PROGRESS_TOTAL * done_fraction), _PROGRESS_TOTAL)
    risks = sorted((risks_by_layout[layout] for layout in layouts), key=lambda risk: risk.total)
    tried_layouts = {*layouts, *(layout for layout, _ in search.totals)}
    return LayoutRanking(tuple(risks), is_exhaustive, len(tried_layouts))


def _check_search_size(n_candidates: int, max_sensors: int) -> None:
    n_swaps = 0
    for count in range(1, max_sensors + 1):
        n_swaps += count * (n_candidates - count)
        if n_swaps > _MAX_SEARCH_LAYOUTS:
            raise InputError(
                f"a search of {n_candidates:,} candidates would try more than {_MAX_SEARCH_LAYOUTS:,} "
                f"layouts: set max_sensors to {count - 1} or less, or use fewer candidates"
            )


def _check_total_samples(n_layouts: int, n_samples: int) -> None:
    if n_layouts * n_samples > MAX_LOCAL_RANKING_SAMPLES:
        raise InputError(
            f"n_samples must be at most {MAX_LOCAL_RANKING_SAMPLES // n_layouts:,} "
            f"for {n_layouts:,} layouts, got {n_samples:,}: "
            f"without a cluster, the limit is {MAX_LOCAL_RANKING_SAMPLES:,} samples in total"
        )


def _estimate_layout_risk(
    sensors: Sensors, estimate_risk: RiskEstimator, n_samples: int, start_row: int
) -> Risk:
    """Call `estimate_risk`. It holds the study, and as a shared argument it is sent to a cluster once."""
    return estimate_risk(sensors, n_samples, start_row)
