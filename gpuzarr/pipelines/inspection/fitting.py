"""Finds the tightest bound under which a store fits a size, from samples of its source.

The search depends on the source and the settings alone. So a job that is resumed, on any machine or
device, comes to the bounds that it began with.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from gpuzarr import text
from gpuzarr.errors import UsageError
from gpuzarr.format.settings import BOUNDS, Settings
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.inspection import sampling
from gpuzarr.pipelines.inspection.sampling import Sample, Size, total_of
from gpuzarr.pipelines.planning.plan import Plan, field_name
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import Rule, Rules
from gpuzarr.pipelines.planning.size_goal import TOLERANCE, Fit, SizeGoal
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.compress import kernel_headers
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.objects.arrays import DaskReader

# The shares that are tried are 10^(step / 100), to three digits: from 1e-300 to 0.49.
_STEPS_A_DECADE, _TIGHTEST, _LOOSEST, _FIRST = 100, -30000, -31, -300
_LOSSLESS = _TIGHTEST - 1
_BITS_A_DECADE = 3.32
# Where far values stretch a range, the size rises again under bounds that flatten all the rest.
# So the search starts from the bulk of the values, and loosens by no more than this at a time.
_LONGEST_STRIDE = 200
_CLOSE_ENOUGH = 0.995
# The sample grows until its standard error is under this share, or it has reached that size.
_STANDARD_ERROR, _LARGEST_SAMPLE = 0.025, 16 * sampling.SAMPLE_BYTES
# Under `max_size`, the aim is lower by this much of it, and by up to so much for sampling errors.
_MARGIN, _MOST_MARGIN = 0.005, 0.06
_COARSE_SHARE = 0.02
_FILE_BYTES_A_CHUNK = 16
_OPEN = "to be fitted"


@dataclass(frozen=True)
class Fitted:
    """The rules that give a store the wanted size, and what the user should be told of them."""

    rules: Rules
    fit: Fit
    warnings: tuple[str, ...]

    def noted_in(self, report: Report) -> Report:
        """Return a job's report with the fit, and with a warning if the store has missed it."""
        fit, warnings, size = self.fit, list(self.warnings), report.compressed_nbytes
        if report.status != "planned":
            fit = replace(
                fit, is_met=size * (1 if fit.max_size else 1 - TOLERANCE) <= fit.target_nbytes
            )
            if not fit.is_met:
                warnings.append(_missed(fit, size))
            elif size < (1 - TOLERANCE) * fit.target_nbytes <= fit.estimated_nbytes:
                spare = text.percent_text(1 - size / fit.target_nbytes)
                warnings.append(
                    f"the store is {spare} smaller than it may be, as the samples were not "
                    "typical: a tighter bound would have fitted"
                )
        return replace(report, fit=fit, warnings=(*report.warnings, *warnings))


def _missed(fit: Fit, size: int) -> str:
    """Return the warning for a store that is too large, with a goal that allows for the miss."""
    share = fit.estimated_nbytes / size
    if fit.max_size:
        lower = fit.max_size * share * (1 - _STANDARD_ERROR)
        again = Setting("max_size", text.size_text(lower).replace(" ", "").removesuffix("bytes"))
    else:
        again = Setting("target_ratio", float(f"{(fit.target_ratio or 1) / share:.3g}"))
    return Message(
        "the store has missed its {}: it takes {}, which is {} more than {}, as the samples were "
        "not typical. Its bounds hold. For a smaller one, give {} and {}",
        Setting(again.name),
        text.size_text(size),
        text.percent_text(size / fit.target_nbytes - 1),
        text.size_text(fit.target_nbytes),
        again,
        Setting("overwrite", True),
    )


def _open_rules(source: Source, rules: Rules, goal: SizeGoal) -> Rules:
    """Return the rules with a stand-in for the general bound, which overrides a recipe's."""
    given = {"pointwise_error" if goal.is_pointwise else "range_error": _share(_FIRST)}
    names = (field_name(source, array) for array in source.arrays)
    return replace(
        rules,
        defaults={key: value for key, value in rules.defaults.items() if key not in BOUNDS},
        preset={name: Rule(name, given, label=_OPEN) for name in names},
    )


def fit_size(
    source: Source,
    rules: Rules,
    goal: SizeGoal,
    zarr_format: int,
    *,
    for_file: Callable[[Plan], Plan] | None = None,
    device: str | None = None,
    client: Any = None,
    progress: bool = False,
) -> Fitted:
    """Give each array that has no bound of its own the same share, so that the store fits.

    If the target is an HDF5 file, `for_file` gives the plan its chunks and filters.

    This process does the work. A `client` only computes the chunks of Dask arrays. Raises
    UsageError if no bound would do.
    """
    rules = _open_rules(source, rules, goal)
    plan = make_plan(replace(source, warnings=[]), rules, zarr_format)  # the job warns itself
    plan = for_file(plan) if for_file else plan
    target = goal.nbytes_for(sum(array.source.data_nbytes for array in plan.arrays))
    if client is not None:  # the device is that of its workers
        device = "cpu"
        client = client if any(isinstance(a.reader, DaskReader) for a in source.arrays) else None
    workers = Workers([source], client=client, device=device, headers=kernel_headers(plan))
    workers.choose_gpus(alone=True)
    with Runner(workers, progress=progress) as runner:
        step, nbytes = None, sampling.SAMPLE_BYTES
        while True:
            trials = _Trials(runner, plan, goal, nbytes, is_file=for_file is not None)
            step = trials.tightest(target, step)
            error = math.sqrt(trials.size(step).variance) / target
            if error <= _STANDARD_ERROR or nbytes >= _LARGEST_SAMPLE:
                break
            nbytes *= 4
            del trials  # with the chunks that it holds
        if goal.max_size:
            aim = target * (1 - min(_MARGIN + 2 * error, _MOST_MARGIN))
            step = trials.tightest(aim, step)
        size = round(trials.size(step).nbytes)
    if size > target:
        raise _out_of_reach(plan, goal, trials, size)
    share = None if step == _LOSSLESS else _share(step)
    of_range, of_value = (None, share) if goal.is_pointwise else (share, None)
    fit = Fit(goal.target_ratio, goal.max_size, target, of_range, of_value, size)
    if progress:
        print(f"{'Fitted':12}{fit}", file=sys.stderr, flush=True)
    bounds = {name: Rule(name, {"lossless": True}, label="fit") for name in rules.preset}
    bounds |= {s.name: _rule(s, trials.settings(s, step), fit) for s in trials.open}
    warnings = [*_warnings(fit, trials, step), *workers.warnings]
    return Fitted(replace(rules, preset=bounds), fit, tuple(warnings))


def _share(step: int) -> float:
    return float(f"{10 ** (step / _STEPS_A_DECADE):.2e}")


class _Trials:
    """Estimates the store's size at each step that is asked for, from one sample of the source."""

    def __init__(
        self, runner: Runner, plan: Plan, goal: SizeGoal, nbytes: int, *, is_file: bool
    ) -> None:
        self._runner, self._goal = runner, goal
        samples = sampling.draw_samples(runner, plan, sampling.chunk_counts(plan, nbytes))
        self.open = [s for s in samples if s.array.rule == _OPEN and s.array.settings]
        """The arrays whose bound is to be fitted."""
        fixed = [s for s in samples if not (s.array.rule == _OPEN and s.array.settings)]
        others = [(sample, [sample.settled(sample.array.settings)]) for sample in fixed]
        sizes = sampling.sizes_of(runner, "Fitting", others)
        self.others = {sample.name: size for sample, [size] in zip(fixed, sizes, strict=True)}
        self.metadata = sampling.metadata_nbytes(plan, samples)
        self.metadata += sum(map(sampling.index_nbytes, samples))
        if is_file:  # there, what has no filter is not compressed at all
            self.others |= {
                s.name: Size(s.array.source.nbytes) for s in fixed if not s.array.settings
            }
            self.metadata += _FILE_BYTES_A_CHUNK * sum(s.stored.count for s in samples)
        for sample in fixed:
            sample.held.clear()
        self._sizes: dict[int, Size] = {}

    def settings(self, sample: Sample, step: int) -> Settings:
        """Return the settings of an array whose bound is open, at that step."""
        assert sample.array.settings
        bounds: dict[str, Any] = {"range_error": None, "pointwise_error": None}
        if step == _LOSSLESS:
            return Settings(lossless=True, mode=sample.array.settings.mode)
        bounds["pointwise_error" if self._goal.is_pointwise else "range_error"] = _share(step)
        settled = sample.settled(replace(sample.array.settings, **bounds))
        assert settled
        return settled

    def size(self, step: int) -> Size:
        """Return the size of the whole store at that step."""
        if step not in self._sizes:
            trials = [(sample, [self.settings(sample, step)]) for sample in self.open]
            sizes = [size for [size] in sampling.sizes_of(self._runner, "Fitting", trials)]
            self._sizes[step] = total_of([Size(self.metadata), *self.others.values(), *sizes])
        return self._sizes[step]

    def tightest(self, target: float, start: int | None) -> int:
        """Return the tightest step at which the store fits, or else the loosest."""
        if not self.open or self.size(_LOSSLESS).nbytes <= target:
            return _LOSSLESS
        if start is None or start == _LOSSLESS:
            bulk = min(sample.bulk_share for sample in self.open)
            start = _FIRST + _STEPS_A_DECADE * (Decimal(bulk).adjusted() + 1)
        count = math.fsum(s.stored_share * math.prod(s.array.layout.shape) for s in self.open)
        slope = max(count * _BITS_A_DECADE / 8 / _STEPS_A_DECADE, 1.0)
        return _search(lambda step: self.size(step).nbytes, target, start, slope)


def _search(size: Callable[[int], float], target: float, start: int, slope: float) -> int:
    """Find the step from which on the size is within the target, by secants within a bracket.

    `slope` is a first guess at how many bytes a step saves.
    """
    too_tight, fits = _LOSSLESS, _LOOSEST + 1
    step, widths = max(start, _TIGHTEST), []
    while True:
        too_tight, fits = (too_tight, step) if size(step) <= target else (step, fits)
        if fits - too_tight == 1 or _CLOSE_ENOUGH * target <= size(step) <= target:
            return min(fits, _LOOSEST)
        widths.append(fits - too_tight)
        guess = step + min(math.ceil((size(step) - target) / slope), _LONGEST_STRIDE)
        is_closed = too_tight > _LOSSLESS and fits <= _LOOSEST
        if is_closed and len(widths) > 3 and widths[-1] > widths[-4] // 2:
            guess = (too_tight + fits) // 2
        last, step = step, min(max(guess, too_tight + 1), fits - 1)
        saved = (size(last) - size(step)) / (step - last)
        slope = saved if saved > 0 else slope / 4


def _rule(sample: Sample, settings: Settings, fit: Fit) -> Rule:
    given = {key: value for key in BOUNDS if (value := getattr(settings, key))}
    share = fit.range_error and f"{fit.range_error:g} of the range"
    return Rule(sample.name, given, label=f"fit: {share}" if share else "fit")


def _warnings(fit: Fit, trials: _Trials, step: int) -> Sequence[str]:
    share, size = fit.range_error or fit.pointwise_error, text.size_text(fit.estimated_nbytes)
    if share is None:
        return [f"no bound had to be fitted, as the store takes about {size} without one"]
    warnings = []
    if share >= _COARSE_SHARE:
        of = "each value" if fit.pointwise_error else "each array's range"
        warnings.append(
            f"the fitted bound is {text.percent_text(share)} of {of}, so little detail is left"
        )
    if fit.estimated_nbytes < (1 - TOLERANCE) * fit.target_nbytes:
        warnings.append(
            f"the store takes only about {size}, as the next tighter bound is too large"
        )
    for sample in trials.open if fit.range_error else ():
        warnings += sample.warnings(trials.settings(sample, step).abs_error)
    return warnings


def _out_of_reach(plan: Plan, goal: SizeGoal, trials: _Trials, size: int) -> UsageError:
    """Return the error for a size that no bound gives, with what takes the room."""
    nbytes = sum(array.source.data_nbytes for array in plan.arrays)
    least = f"{text.size_text(size)}, a ratio of {text.ratio_text(nbytes / size)}"
    relax = Message("give a {} {}", "larger" if goal.max_size else "lower", goal.setting)
    remedy = Remedy("{}", relax)
    if any(
        sample.array.settings and sample.array.settings.mode == "fast" for sample in trials.open
    ):
        remedy = Remedy("{}, or try {}", relax, Setting("mode", "dense"))
    fixed = total_of(list(trials.others.values())).nbytes
    if fixed > size / 2:
        name = max(trials.others, key=lambda name: trials.others[name].nbytes)
        least += (
            f", of which {text.size_text(fixed)} is arrays with no bound to fit, such as {name}"
        )
        remedy = Remedy(
            "{}, leave arrays out with {}, or give floats or packed integers a bound with {}",
            relax,
            Setting("drop"),
            Setting("fields"),
        )
    elif trials.metadata > size / 2:
        least += f", of which {text.size_text(trials.metadata)} is metadata"
        if trials.metadata + fixed >= goal.nbytes_for(nbytes):  # so no other mode would help
            remedy = Remedy(
                "{}, or replace it with a bound such as {}", relax, Setting("range_error")
            )
    template = "no bound reaches the {}: under the loosest, the store would take about {}"
    return UsageError(Message(template, goal.setting, least), remedy)
