"""Opens what a job reads: one source, or many that are joined, with a progress bar for those."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting, must_be
from gpuzarr.pipelines.runtime.progress import progress_of
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.joining.details import joined_dimension
from gpuzarr.sources.joining.join import Joined, join_sources
from gpuzarr.sources.joining.patterns import expand
from gpuzarr.sources.joining.placing import aligned_with, likely_dimension
from gpuzarr.sources.joining.scanning import lengths_along
from gpuzarr.sources.joining.selecting import selected
from gpuzarr.sources.views.request import Selection
from gpuzarr.sources.views.scaling import is_scaled
from gpuzarr.sources.views.selection import select, select_as_for
from gpuzarr.storage.details import selections_in
from gpuzarr.storage.locations import StorageOptions

_MANY = 50


def check_dimension(setting: str, dimension: Any) -> None:
    """Raise UsageError unless a setting is None, or can be the name of a dimension."""
    is_name = isinstance(dimension, str) and dimension.strip() and "/" not in dimension
    if dimension is not None and not is_name:
        raise UsageError(must_be(setting, "the name of a dimension", dimension))


@dataclass(frozen=True)
class Inputs:
    """What the user named as the source: one, a pattern, or a list of either."""

    given: Any
    open_one: Callable[[Any], Source]
    storage_options: StorageOptions = None
    store_location: str | None = None
    """Where the job's store lies, which a pattern does not match."""
    progress: bool = False

    def open(self, join: str | None, selection: Selection) -> Source:
        """Return the selected part of the one source, or of all once they are joined."""
        if join is None:
            return select(self._only_one(), selection)
        return self.joined(join, selection).source

    def open_as_for(self, store: Source, join: str | None) -> Source:
        """Return the source as it is to be compared with a store, whose own join is the default."""
        if any(map(is_scaled, store.arrays)):
            return self._open_for_portable(store)
        dimension = joined_dimension(store) if join is None else join
        sources = expand(self.given, self.storage_options, self.store_location, must_match=False)
        if dimension is None and len(sources) > 1:
            dimension = likely_dimension(store, self.open_one(sources[0]))
        if dimension is None:
            return select_as_for(self._only_one(), store)
        inputs = replace(self, given=sources)
        if len(sources) == 1:
            only = self.open_one(sources[0])
            shapes = [{own.path: own.shape for own in s.arrays} for s in (only, store)]
            if shapes[0] == shapes[1] and not lengths_along(only, dimension):
                return only  # it is the whole stack already
            inputs = replace(inputs, open_one=lambda _: only)
        return aligned_with(store, inputs.joined(dimension, Selection(), store))

    def _open_for_portable(self, store: Source) -> Source:
        """Return the one source of a portable store, whatever that source was joined from."""
        advice = "a portable store is verified against one source, such as its gpuzarr store"
        sources = expand(self.given, self.storage_options, self.store_location, must_match=False)
        if len(sources) > 1:
            raise UsageError(f"{advice}, not against {len(sources)} sources")
        return select_as_for(self.open_one(sources[0]), store)

    def joined(
        self,
        dimension: str,
        selection: Selection,
        store: Source | None = None,
        is_new: bool = False,
    ) -> Joined:
        """Join the sources. With a store, they take its encodings and its own selection."""
        check_dimension("join", dimension)
        sources = expand(self.given, self.storage_options, self.store_location)
        is_shown = self.progress and len(sources) > 1
        if is_shown and len(sources) >= _MANY and not sys.stderr.isatty():
            print(f"{'Opening':12}{len(sources)} sources", file=sys.stderr, flush=True)
        is_choosy = bool(
            selection.only or selection.drop or (store and selections_in(store.details))
        )
        bar = progress_of("Opening", len(sources), minor=True)
        with bar if is_shown else contextlib.nullcontext(lambda _: None) as advance:
            joined = join_sources(
                sources,
                dimension,
                self.open_one,
                store,
                advance,
                defers_faults=is_choosy,
                is_for_verify=not is_new,
            )
        return selected(joined, selection, store, is_new=is_new)

    def _only_one(self) -> Source:
        sources = expand(self.given, self.storage_options, self.store_location, must_match=False)
        if len(sources) > 1:
            raise UsageError(
                f"there are {len(sources)} sources",
                Remedy("name the dimension to join them along, with {}", Setting("join", ...)),
            )
        return self.open_one(sources[0])
