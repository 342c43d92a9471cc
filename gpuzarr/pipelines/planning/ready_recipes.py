"""Finds the recipes that ship with gpuzarr by their names.

In a checkout, the files in `recipes/` are links to those in the top-level folder `pipelines/`.
"""

from __future__ import annotations

import os
from pathlib import Path

from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting, must_be
from gpuzarr.storage.locations import Location


def ready_recipes() -> dict[str, Path]:
    """Return the file of each recipe that ships with gpuzarr, by name."""
    return {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}


def find_recipe(recipe: Location) -> Path:
    """Return the file that a path or a ready recipe's name means. The user's own file wins."""
    if not isinstance(recipe, str | os.PathLike):
        raise UsageError(must_be("recipe", "a path, or the name of a ready recipe", recipe))
    path, ready = Path(recipe).expanduser(), ready_recipes()
    name = os.fspath(recipe).strip().lower()
    if name in ready and not path.is_file():
        return ready[name]
    if not os.path.lexists(path):
        remedy = Remedy("give a TOML file, or one of the ready recipes: {}", ", ".join(ready))
        if path.stem.lower() in ready:
            remedy = Remedy("for the ready one, give {}", Setting("recipe", path.stem.lower()))
        raise UsageError(f"cannot read the recipe {path}, as there is no such file", remedy)
    return path
