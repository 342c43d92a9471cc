"""Carries out an append on a team of workers, for `compress_store`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.appending.beginning import in_finer_units
from gpuzarr.pipelines.appending.job import Append
from gpuzarr.pipelines.planning.rules import Rules
from gpuzarr.pipelines.runtime.inputs import Inputs, check_dimension
from gpuzarr.pipelines.writing.compress import Execution
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.pipelines.writing.target import OtherContentError, Target
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.views.request import Selection


def check_append(append: str | None, join: str | None, barred: Mapping[str, Any]) -> None:
    """Refuse settings that do not go with `append`. `barred` has those that must not be given."""
    check_dimension("append", append)
    if append is not None and join not in (None, append):
        template = "{} and {} name different dimensions: an append joins its sources itself"
        raise UsageError(Message(template, Setting("append"), Setting("join")))
    for name in (name for name, value in barred.items() if value and append is not None):
        template = "{} adds to a store as that is, so it does not go with {}"
        raise UsageError(Message(template, Setting("append"), Setting(name)))


@contextlib.contextmanager
def beginning_a_store() -> Iterator[None]:
    """Give the append that begins a store a remedy that it can follow, as it cannot overwrite."""
    try:
        yield
    except OtherContentError as error:
        remedy = Remedy("finish the job that began it first, or delete it")
        raise UsageError(error.message, remedy) from error


def prepare_append(
    target: Target,
    store: Source,
    inputs: Inputs,
    dimension: str,
    selection: Selection,
    rules: Rules,
) -> Append:
    """Open the sources in the store's encodings, and match them with it. Alters nothing."""
    joined = inputs.joined(dimension, selection, store, is_new=True)
    if finer := in_finer_units(store, joined):
        store, joined = finer, inputs.joined(dimension, selection, finer, is_new=True)
        joined.source.warnings.append(
            f"{dimension} is counted in seconds now, to hold the new steps"
        )
    return Append(target, store, joined, rules)


def run_append(job: Append, execution: Execution) -> Report:
    """Run an append and return its report."""
    return execution.run(partial(job.run, dry_run=execution.dry_run), job.sources, job.headers)
