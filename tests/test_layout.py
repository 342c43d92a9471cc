"""The package has no import cycle and no crowded folder.

The order of the layers is held by the import-linter contracts in pyproject.toml.
"""

import graphlib
from collections import Counter

import grimp

from tests.support.toolchain import ROOT

MOST_MODULES = 15


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count, and so do those for type checking."""
    graph = grimp.build_graph("gpuzarr", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert imports["gpuzarr.api"]  # an empty graph has no cycle either
    graphlib.TopologicalSorter(imports).prepare()  # its error lists the cycle


def test_no_folder_has_more_modules_than_a_reader_can_take_in():
    paths = [path for path in ROOT.glob("gpuzarr/**/*.py") if path.name != "__init__.py"]
    counts = Counter(str(path.parent.relative_to(ROOT)) for path in paths)
    assert max(counts.values()) <= MOST_MODULES, counts.most_common(3)
