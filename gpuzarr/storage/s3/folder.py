"""Implements `Folder` on S3, where an object appears whole and durably by itself."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from gpuzarr.errors import import_extra
from gpuzarr.storage.buckets import ObjectFolder
from gpuzarr.storage.protocol import Entry, join
from gpuzarr.storage.s3.refusals import NO_CREDENTIALS, code_of, is_refusal, refusal

_CONFLICT_PAUSES = (0.1, 0.5, 2.0, 8.0)
_DELETED_AT_ONCE = 1000
_FETCHED_AT_ONCE = 16
_MAX_REQUEST_BYTES = 16 << 20
_PART_BYTES = 50 << 20
# S3's own limit on an upload, which not every version of s3fs keeps to.
_MAX_PARTS = 10_000


@dataclass(frozen=True)
class S3Folder(ObjectFolder):
    """A `Folder` on S3, reached through s3fs. Its path is the bucket and the prefix."""

    options: Mapping[str, Any]
    """For s3fs."""

    @property
    def location(self) -> str:
        return f"s3://{self.path}"

    def open(self, key: str) -> BinaryIO:
        with self._session() as s3:
            file: BinaryIO = s3.open(
                join(self.path, key), block_size=self.request_bytes, cache_type="blockcache"
            )
        return file

    def read(self, key: str, last: int | None = None) -> bytes | None:
        bucket, name = self._split(key)
        with contextlib.suppress(FileNotFoundError), self._session() as s3:
            return bytes(s3.cat_file(f"{bucket}/{name}", start=last and -last))
        return None

    def read_into(self, key: str, spans: Sequence[tuple[int, memoryview]]) -> None:
        requests = (
            (offset + start, buffer[start : start + _MAX_REQUEST_BYTES])
            for offset, buffer in spans
            for start in range(0, len(buffer), _MAX_REQUEST_BYTES)
        )
        with self._session() as s3:
            while batch := list(itertools.islice(requests, _FETCHED_AT_ONCE)):
                starts, ends = zip(*((at, at + len(buffer)) for at, buffer in batch), strict=True)
                paths = [join(self.path, key)] * len(batch)
                replies = s3.cat_ranges(paths, list(starts), list(ends))
                for (offset, buffer), reply in zip(batch, replies, strict=True):
                    if isinstance(reply, Exception):
                        raise reply
                    if len(reply) != len(buffer):
                        raise OSError(f"the object ends early, before byte {offset + len(buffer)}")
                    buffer[:] = reply

    def stat(self, key: str) -> Entry | None:
        bucket, name = self._split(key)
        with contextlib.suppress(FileNotFoundError), self._session() as s3:
            if name:
                head = s3.call_s3("head_object", Bucket=bucket, Key=name, **s3.req_kw)
                return Entry(key, head["ContentLength"], head["ETag"])
        return None

    def children(self) -> Iterator[tuple[str, bool]]:
        for page, start in self._pages(Delimiter="/"):
            folders = [entry["Prefix"][start:-1] for entry in page.get("CommonPrefixes", ())]
            objects = [entry["Key"][start:] for entry in page.get("Contents", ())]
            yield from ((name, True) for name in folders if name)
            yield from ((name, False) for name in objects if name)

    def walk(self) -> Iterator[Entry]:
        for page, start in self._pages():
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):  # which is how some tools mark a folder
                    yield Entry(entry["Key"][start:], entry["Size"], entry["ETag"])

    def zarr_store(self) -> Any:
        from zarr.storage import FsspecStore

        return FsspecStore.from_url(self.location, dict(self.options), read_only=True)

    def create(self, key: str, content: bytes) -> None:
        """Make a new object with a conditional PUT, or raise FileExistsError.

        The client sends a PUT again if its reply is lost, and is then told that the key is taken,
        or that the first is still under way. So what counts is what the object holds.
        """
        for pause in (*_CONFLICT_PAUSES, None):
            try:
                with self._session() as s3:
                    s3.pipe_file(join(self.path, key), content, mode="create")
                return
            except OSError as error:  # servers differ in how they say that it is taken
                if entry := self.stat(key):
                    if entry.size == len(content) and self.read(key) == content:
                        return
                    raise FileExistsError(key) from error
                if pause is None or code_of(error) != "ConditionalRequestConflict":
                    raise
                time.sleep(pause)

    def put(self, key: str, content: bytes) -> None:
        with self._session() as s3:
            s3.pipe_file(join(self.path, key), content)

    def upload(self, path: str, key: str) -> None:
        """Store a local file as an object, in no more parts than S3 allows."""
        part_bytes = max(_PART_BYTES, -(-Path(path).stat().st_size // _MAX_PARTS))
        with self._session() as s3:
            s3.put_file(path, join(self.path, key), chunksize=part_bytes)

    def delete(self, key: str) -> None:
        bucket, name = self._split(key)
        pages = self.child(key)._pages()
        inside = (entry["Key"] for page, _ in pages for entry in page.get("Contents", ()))
        keys = itertools.chain(inside, [name])
        while batch := list(itertools.islice(keys, _DELETED_AT_ONCE)):
            left = self._delete_together(bucket, batch) if len(batch) > 1 else batch
            with ThreadPoolExecutor(_FETCHED_AT_ONCE) as threads:
                list(threads.map(partial(self._delete_one, bucket), left))

    def _delete_together(self, bucket: str, names: list[str]) -> list[str]:
        """Return those that one request did not delete. Some services have no such request."""
        objects = {"Objects": [{"Key": name} for name in names]}
        try:
            with self._session() as s3:
                reply = s3.call_s3("delete_objects", Bucket=bucket, Delete=objects, **s3.req_kw)
        except OSError:
            return names
        return [failure["Key"] for failure in reply.get("Errors", ())]

    def _delete_one(self, bucket: str, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._session() as s3:
            s3.call_s3("delete_object", Bucket=bucket, Key=name, **s3.req_kw)

    def _split(self, key: str) -> tuple[str, str]:
        bucket, _, name = join(self.path, key).partition("/")
        return bucket, name

    def _pages(self, **query: str) -> Iterator[tuple[Any, int]]:
        """Yield each page of a listing, and the prefix's length. s3fs would gather them all."""
        bucket, name = self._split("")
        prefix = name and f"{name}/"
        while True:
            with self._session() as s3:
                page = s3.call_s3(
                    "list_objects_v2", Bucket=bucket, Prefix=prefix, **query, **s3.req_kw
                )
            yield page, len(prefix)
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    @contextlib.contextmanager
    def _session(self) -> Iterator[Any]:
        """Give the s3fs file system, and turn its failures into OSErrors that name the cause."""
        s3fs = import_extra("s3fs", "s3", "S3")
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        bucket, name = self._split("")
        try:
            s3 = s3fs.S3FileSystem(**{**self.options, "use_listings_cache": False})
            try:
                yield s3
            except OSError as error:
                if code_of(error) in ("400", "403"):  # a reply to HEAD has no cause in it
                    s3.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{name}/", **s3.req_kw)
                raise
        except NoCredentialsError as error:
            raise OSError(f"for the bucket {bucket}, {NO_CREDENTIALS}") from error
        except (BotoCoreError, ClientError) as error:
            raise OSError(str(error)) from error
        except OSError as error:
            if is_refusal(error):
                raise refusal(bucket, error, is_anonymous=s3.anon) from error
            raise
