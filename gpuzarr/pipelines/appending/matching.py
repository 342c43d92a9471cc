"""Pairs the arrays of a store with those of a source to append, from their metadata alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr.codecs.configuration import codec_settings
from gpuzarr.errors import JobError, UsageError
from gpuzarr.format.elements import is_float
from gpuzarr.format.settings import Settings
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.planning.conventions import exact_fields
from gpuzarr.pipelines.planning.named_lengths import lengths_for
from gpuzarr.pipelines.planning.plan import field_name
from gpuzarr.pipelines.planning.rules import Rules
from gpuzarr.pipelines.planning.summed_bounds import added_error_warnings
from gpuzarr.pipelines.verification.details import compare_details
from gpuzarr.sources.core.characters import joined_strings
from gpuzarr.sources.core.columns import stored_dtype
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.joining.encodings import Encoding, conflict
from gpuzarr.sources.joining.join import attribute_notes
from gpuzarr.sources.joining.scanning import axis_of, differing_attributes, lengths_along
from gpuzarr.sources.joining.segments import ConvertingReader, Piece
from gpuzarr.sources.views.scaling import is_scaled
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.text import bound_text, shape_text

_PLAIN_STEPS = (["bytes", "zstd"], ["vlen-utf8", "zstd"], ["vlen-bytes", "zstd"], ["zstd"])


@dataclass(frozen=True)
class Match:
    """An array of the store, and the source's array of the same path, in the same type."""

    stored: StoredArray
    given: SourceArray
    axis: int | None
    """None if it does not have the dimension, so that the two only have to agree."""

    @property
    def settings(self) -> Settings | None:
        """What the array is stored with. None for what zstd stores."""
        is_ours = any(step.name == "gpuzarr" for step in self.stored.steps)
        return codec_settings(self.stored.codec_settings) if is_ours else None


def length_of(store: Source, dimension: str) -> int:
    """Return how many steps a store has. Refuses one that nothing can be appended to."""
    lengths = lengths_along(store, dimension)
    if not lengths:
        names = dict.fromkeys(n for a in store.arrays for n in a.dimension_names or () if n)
        others = f", only {', '.join(names)}" if names else ""
        raise UsageError(
            f"the store {store.name} has no dimension {dimension}{others}",
            Remedy("to begin a series along a new one, give {} a new target", Setting("append")),
        )
    if len(lengths) > 1:
        sizes = " and ".join(f"{n} in {path}" for n, path in list(lengths.items())[:2])
        raise JobError(f"the arrays of {store.name} differ in the length of {dimension}: {sizes}")
    return next(iter(lengths))


def match_arrays(store: Source, source: Source, dimension: str) -> list[Match]:
    """Pair the arrays, and note in the source what the store will not hold."""
    given, strings = {own.path: own for own in source.arrays}, joined_strings(source)
    matches, differing = [], {}
    for stored in (own for own in store.arrays if isinstance(own, StoredArray)):
        axis, own = axis_of(stored, dimension, store.name), given.pop(stored.path, None)
        if own is None and axis is not None:
            raise JobError(
                f"{source.name} has no array /{stored.path}, which has the dimension {dimension} "
                f"in {store.name}: give all files of the new steps in one call"
            )
        if own is None:
            continue
        if own.path in strings and len(own.shape) > len(stored.shape):
            own = strings[own.path]
        _check_grid(store, stored, source, own, axis)
        if axis is not None:
            _check_writable(store, stored)
        matches.append(Match(stored, _in_type_of(store, stored, source, own), axis))
        names = differing_attributes(stored.attributes, own.attributes, is_array=True)
        differing[own.path] = dict.fromkeys(name for name in names if name in own.attributes)
    for path, ours in source.groups.items():
        names = differing_attributes(store.groups.get(path, {}), ours, is_array=False)
        differing[path] = dict.fromkeys(name for name in names if name in ours)
    for path in given:
        source.leave_out(f"the array /{path}", "the store has none of that name to append it to")
    compare_details(source, store)  # which notes data in them, such as the names of an enum
    source.not_carried += attribute_notes(differing, "the store keeps its own")
    return matches


def _check_grid(
    store: Source, stored: StoredArray, source: Source, own: SourceArray, axis: int | None
) -> None:
    def grid(array: SourceArray) -> str:
        axes = zip(array.dimension_names or [None] * len(array.shape), array.shape, strict=True)
        parts = (
            str(name) if place == axis else f"{name}={n}" if name else str(n)
            for place, (name, n) in enumerate(axes)
        )
        return ", ".join(parts)

    is_named = axis is not None or (stored.has_named_axes and own.has_named_axes)
    if grid(stored) != grid(own) if is_named else stored.shape != own.shape:
        raise JobError(
            f"{stored.path or 'the array'} has the grid ({grid(stored)}) in {store.name}, but "
            f"the grid ({grid(own)}) in {source.name}"
        )


def _in_type_of(
    store: Source, stored: StoredArray, source: Source, own: SourceArray
) -> SourceArray:
    """Return the source's array in the stored type, or raise JobError if that cannot hold it.

    Numbers were converted as the source was opened, so this concerns text and the other types.
    """
    old, new = (Encoding(stored_dtype(a.dtype) or a.dtype) for a in (own, stored))
    if phrases := conflict(new, old):
        raise JobError(
            f"{stored.path or 'the array'} has {phrases[0]} in {store.name}, but {phrases[1]} in "
            f"{source.name}"
        )
    reader = ConvertingReader(Piece(source.name, own.reader, old), new)
    return own if old == new else replace(own, dtype=new.dtype, reader=reader)


def _check_writable(store: Source, stored: StoredArray) -> None:
    """Refuse an array whose objects are not laid out as the pipeline's workers write them."""
    label = store.label(stored.path)
    for change in stored.changes:
        raise JobError(f"{label} {change}, so nothing is appended: `gpuzarr verify` says more")
    if is_scaled(stored):
        raise UsageError(f"{label} is a portable copy: append to the store that it was made from")
    steps = stored.steps[1:] if stored.shard_chunks else stored.steps
    is_usual = (
        stored.inventory is not None
        and [step.name for step in steps] in (["gpuzarr"], *_PLAIN_STEPS)
        and all(step.settings.get("endian") != "big" for step in steps)
        and stored.document.get("order", "C") == "C"
        and stored.dtype.byteorder != ">"
        and "lattice" not in stored.codec_settings
    )
    if not is_usual:
        names = " and ".join(step.name for step in stored.steps) or "no codec"
        raise UsageError(
            f"{label} is stored with {names}, in a way that cannot be appended to: "
            "compress the store into a new one first"
        )


def rule_warnings(store: Source, matches: list[Match], rules: Rules) -> Iterator[str]:
    """Yield a warning for each setting that the store overrides. A tighter bound is refused."""
    rules.check_matches([field_name(store, own) for own in store.arrays])
    labels = exact_fields(store)  # such as the times, which general settings are not about
    for match in (m for m in matches if m.axis is not None and m.stored.path not in labels):
        name, stored, settings = field_name(store, match.stored), match.stored, match.settings
        given = rules.for_field(name)
        for key, lengths in ("chunks", stored.chunks), ("shards", stored.shards):
            asked = key in given and lengths_for(given[key], stored, is_general=True)
            if asked and any(
                a not in (None, b) for a, b in zip(asked, lengths or asked, strict=True)
            ):
                yield f"{name} keeps its stored {key}, {shape_text(lengths)}"
        if settings and given.get("mode", settings.mode) != settings.mode:
            yield f"{name} keeps its stored mode, {settings.mode}"
        if settings and settings.is_lossy and is_float(stored.dtype):
            yield from _bound_warnings(name, settings, given)
            yield from added_error_warnings(name, match.given, settings)


def _bound_warnings(name: str, settings: Settings, given: dict[str, Any]) -> Iterator[str]:
    stored = settings.abs_error, settings.pointwise_error
    asked = given.get("abs_error"), given.get("pointwise_error")
    bound = bound_text(*stored)
    is_kept = all((new or 0) >= (old or 0) for old, new in zip(stored, asked, strict=True))
    if given.get("lossless") or (any(asked) and not is_kept):
        raise UsageError(
            f"{name} is stored with the bound {bound}, which an append keeps, so the bound that "
            "was given cannot be guaranteed",
            Remedy("give no bound, or write a new store with {}", Setting("join", ...)),
        )
    if given.get("range_error") or (any(asked) and asked != stored):
        yield f"{name} keeps its stored bound, {bound}"
    if unkept := set(given.get("keep", ())) - set(settings.keep):
        raise UsageError(
            Message("{} is stored without {} {:g}", name, Setting("keep"), min(unkept)),
            Remedy("leave that out, or write a new store with {}", Setting("join", ...)),
        )
