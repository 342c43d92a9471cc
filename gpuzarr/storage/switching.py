"""Replaces several objects so that, on a file system, readers see all old ones or all new ones."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from gpuzarr.storage.protocol import Folder, join


def replace_together(folder: Folder, objects: Mapping[str, bytes], work: str, permit: str) -> None:
    """Replace objects that exist. If that is interrupted, the same call finishes it.

    The folder at the key `work` must be kept until a call has returned. Without symbolic links, as
    in a bucket, the objects change one by one, in their order.
    """
    if (root := folder.local_path()) is not None and len(objects) > 1:
        _switch(folder, root, objects, join(work, uuid.uuid4().hex), permit)
    for key, content in objects.items():
        folder.write(key, [content], permit)
    folder.settle(*objects)


def _switch(
    folder: Folder, root: Path, objects: Mapping[str, bytes], work: str, permit: str
) -> None:
    """Make each object a link to its copy in the folder "current", and then swap that folder.

    "current" is itself a link, first to the old copies and then to the new, so one rename does it.
    """
    for number, (key, content) in enumerate(objects.items()):
        folder.write(f"{work}/old/{number}", [(root / key).read_bytes()], permit)
        folder.write(f"{work}/new/{number}", [content], permit)
    current, draft = (root / work).resolve() / "current", (root / permit).with_name("link")
    try:
        current.symlink_to("old")
    except OSError:  # the file system has no links
        return
    folder.settle(f"{work}/old/0", f"{work}/new/0")
    # Each link is made beside the permit, so a job that has lost its lock makes none.
    for number, key in enumerate(objects):
        draft.symlink_to(os.path.relpath(current / str(number), (root / key).parent.resolve()))
        draft.replace(root / key)
    folder.settle(*objects)
    draft.symlink_to("new")
    draft.replace(current)
    folder.settle(f"{work}/current")
