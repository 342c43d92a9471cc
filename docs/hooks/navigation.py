"""Makes the site's navigation from docs/index.md, so that the pages are listed in one place.

Each `##` heading there is a part of the manual, and each `###` heading a group within that part.
Each item of a list that starts with a link is a page.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig


def on_config(config: MkDocsConfig) -> None:
    """Set the configuration's `nav`."""
    site_path = config.hooks["docs/hooks/repository.py"].site_path  # type: ignore[call-overload]
    docs = Path(config.docs_dir)
    group: list[Any] = [{"Contents": "index.md"}]
    part = group
    config.nav = [{"Start": part}]
    for line in (docs / "index.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            part = group = []
            config.nav.append({line[3:]: part})
        elif line.startswith("### "):
            group = []
            part.append({line[4:]: group})
        elif page := re.match(r"- \[(.+?)\]\((.+?)\)", line):
            group.append({page[1]: site_path((docs / page[2]).resolve())})
