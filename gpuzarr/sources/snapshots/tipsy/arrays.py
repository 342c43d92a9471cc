"""Reads the arrays beside a Tipsy snapshot, such as `.iord`: a count, then a row a particle."""

from __future__ import annotations

import bisect
import itertools
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import DType
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.sources.core.protocol import Scratch, Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.file_record import FileRecord
from gpuzarr.sources.snapshots.sets import file_names, note_stranger
from gpuzarr.storage.locations import File

_IDS = "iord"
_INTEGERS = (_IDS, "igasorder", "grp")
_PAGE_BYTES = 1 << 20
_MARK = b"\xef\xbb\xbf"
_SPACES = b" \t\n\r\x0b\x0c"
_IS_SPACE = np.isin(np.arange(256), list(_SPACES))
_SAMPLE_BYTES = 1 << 14
_FLOAT_FORMATS = ["%g", *(f"%.{n}{kind}" for kind in "gfeE" for n in range(18)), "%r"]


@dataclass(frozen=True)
class _TextReader:
    file: File
    dtype: DType
    offsets: tuple[int, ...]
    """Where each page of whole words begins, and then the end."""
    firsts: tuple[int, ...]
    """How many words come before each."""
    crc32: int
    """Of the whole file."""
    skipped: int = 1

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        start, stop = region[0].start + self.skipped, region[0].stop + self.skipped
        pages = range(
            bisect.bisect_right(self.firsts, start) - 1, bisect.bisect_left(self.firsts, stop)
        )
        found = [np.empty(0, self.dtype)]
        for page in pages:
            text = bytearray(self.offsets[page + 1] - self.offsets[page])
            self.file.folder.read_into(self.file.name, [(self.offsets[page], memoryview(text))])
            first = self.firsts[page]
            words = bytes(text).split()[max(start - first, 0) : stop - first]
            try:
                found.append(np.array(words, object).astype(self.dtype))
            except (ValueError, OverflowError) as error:
                raise JobError(f"{self.file.location} has a bad number: {error}") from error
        return np.concatenate(found)


_Reader = StridedReader | _TextReader


def add_side_arrays(source: Source, snapshot: File, order: str, held: Mapping[int, int]) -> None:
    """Add the arrays that lie in files beside a snapshot.

    The IDs must be sound. Of the other files, those that are no such array are left out.
    """
    taken = {array.path for array in source.arrays} | {file.name for file in source.files}
    count = sum(held.values())
    for name in file_names(snapshot.folder):
        suffix, file = name.removeprefix(f"{snapshot.name}."), File(snapshot.folder, name)
        if suffix in (name, "") or name in taken:
            continue
        kind = "i" if suffix.rpartition(".")[2] in _INTEGERS else "f"
        try:
            reader, width = _binary(file, order, kind, count) or _text(file, kind, count)
            if width == 1:
                _add(source, suffix, reader, held, taken)
            else:
                _add_vectors(source, suffix, reader, width * count)
        except JobError as error:
            if suffix == _IDS:
                raise
            note_stranger(source, file, str(error).replace(file.location, "it"))
        else:
            source.files.append(file)


def record_side_array(source: Source, record: FileRecord, file: File, suffix: str) -> None:
    """Record how a file beside the snapshot holds its array, with the spelling of any text."""
    texts = [
        a for a in source.arrays if isinstance(a.reader, _TextReader) and a.reader.file == file
    ]
    if not texts:
        record.add_binary(file, suffix, is_optional=True)
        return
    reader = texts[0].reader
    assert isinstance(reader, _TextReader)
    with file.open() as stream:
        sample = stream.read(_SAMPLE_BYTES)
    count = re.match(rb"\s*\S+(\r?\n|\s)|.*", sample)
    start = count[0] if count else b""
    spelling = "%d" if reader.dtype.kind == "i" else _spelling(sample[len(start) :].split()[:-1])
    line = spelling + ("\r\n" if start.endswith(b"\r\n") else "\n")
    facts = {"line": line, "crc32": reader.crc32, "is_optional": True}
    record.add_text(file, suffix, start, texts, facts)


def _spelling(words: list[bytes]) -> str:
    """Return the first format of printf's that gives these numbers as they are written."""
    try:
        numbers = [(float(word), word.decode()) for word in words]
    except ValueError:  # which is reported when the array is read
        return "%r"
    return next((f for f in _FLOAT_FORMATS if all(f % n == word for n, word in numbers)), "%r")


def _widths(kind: str) -> tuple[int, ...]:
    return (1, 3) if kind == "f" else (1,)


def _add_vectors(source: Source, suffix: str, reader: _Reader, length: int) -> None:
    """Add an array of vectors as it lies in its file, with one axis.

    Writers order them by axis or by particle, and the file does not say which.
    """
    source.groups.setdefault(layout.BLOCKS, {})
    note = {layout.UNRECOGNISED: f"Tipsy's array .{suffix} of vectors, in the order of its file"}
    path = source.path_for(layout.BLOCKS, suffix)
    source.arrays.append(SourceArray(path, (length,), reader.dtype, reader, attributes=note))


def _add(
    source: Source,
    suffix: str,
    reader: _Reader,
    held: Mapping[int, int],
    taken: set[str],
) -> None:
    note = {} if suffix == _IDS else {layout.UNRECOGNISED: f"Tipsy's array .{suffix}"}
    for number, count in held.items():
        group, name = layout.particle_group(number), layout.IDS if suffix == _IDS else suffix
        path = source.path_for(group, f"{name}_2" if f"{group}/{name}" in taken else name)
        source.arrays.append(
            SourceArray(path, (count,), reader.dtype, reader, attributes=dict(note))
        )
        if isinstance(reader, StridedReader):
            reader = replace(reader, offset=reader.offset + count * reader.dtype.itemsize)
        else:
            reader = replace(reader, skipped=reader.skipped + count)


def _binary(file: File, usual_order: str, kind: str, count: int) -> tuple[_Reader, int] | None:
    """Return a binary array's reader and its numbers a particle, or None if it is not binary."""
    with file.open() as stream:
        start, size = stream.read(8), file.size
    for width, order in itertools.product(_widths(kind), (usual_order, "<", ">")):
        for skipped, itemsize in ((4, 4), (4, 8), (8, 8)):
            stated = np.array(count % 256**skipped, f"{order}u{skipped}").tobytes()
            if start.startswith(stated) and size == skipped + width * count * itemsize:
                dtype = np.dtype(f"{order}{kind}{itemsize}")
                return StridedReader.contiguous(file, skipped, (width * count,), dtype), width
    return None


def _text(file: File, kind: str, count: int) -> tuple[_Reader, int]:
    """Return the reader of an array in text, and how many numbers it has for each particle.

    Text has no places to seek to, so it is read once here, to count its words.
    """
    with file.open() as stream:
        start = stream.read(64)
        if start.removeprefix(_MARK).split()[:1] != [b"%d" % count]:
            raise JobError(
                f"{file.location} is truncated, or is no array for the {count:,} particles"
            )
        offsets, firsts = [len(_MARK) * start.startswith(_MARK)], [0]
        crc32 = zlib.crc32(start[: offsets[0]])
        while stream.seek(offsets[-1]) >= 0 and (page := stream.read(_PAGE_BYTES)):
            if len(page) == _PAGE_BYTES:
                page = page[: max(map(page.rfind, _SPACES)) + 1] or page
            crc32 = zlib.crc32(page, crc32)
            is_space = _IS_SPACE[np.frombuffer(b" " + page, np.uint8)]
            offsets.append(offsets[-1] + len(page))
            firsts.append(firsts[-1] + int(np.count_nonzero(is_space[:-1] > is_space[1:])))
    width, rest = divmod(firsts[-1] - 1, count)
    if rest or width not in _widths(kind):
        fault = "is truncated: it has" if firsts[-1] <= count else "has"
        raise JobError(
            f"{file.location} {fault} {firsts[-1] - 1:,} numbers for {count:,} particles"
        )
    reader = _TextReader(file, np.dtype(f"{kind}8"), tuple(offsets), tuple(firsts), crc32)
    reader.read((slice(0, min(count, 1024)),))
    return reader, width
