"""Turns the benchmark's JSON into the table of GPU figures, and puts that in docs/performance.md.

python -m tests.benchmarks.gpu_table [FILE.json ...]

A row whose part is in none of the files says "not measured".
"""

import json
import re
import sys
from pathlib import Path

from gpuzarr.bench.parts import job
from tests.support.toolchain import ROOT

PAGE = ROOT / "docs" / "performance.md"
START, END = "<!-- tests/run_on_gpu.sh writes this table -->", "<!-- end of its table -->"
NONE = "not measured"


def on_device(parts, mode, is_batch):
    for table in parts.get("gpu", ())[:1]:
        for row in table["rows"]:
            if (row["contender"], row["case"] != "one array") == (f"gpuzarr {mode}", is_batch):
                return f"{row['encode_gb_per_second']:.0f} / {row['decode_gb_per_second']:.0f} GB/s"
    return NONE


def beside(parts, what, *others):
    """A job's speed, and what share that is of each of the others'."""
    speeds = {
        r["what"]: r["gb_per_second"] for table in parts.get("job", ()) for r in table["rows"]
    }
    if what not in speeds:
        return NONE
    shares = " and ".join(f"{speeds[what] / speeds[other]:.0%}" for other in others)
    return f"{speeds[what]:.1f} GB/s, or {shares}"


def table_of(results):
    parts = {name: tables for result in results for name, tables in result["parts"].items()}
    fast, dense = "700 / 900, and then 1,000 / 1,400", "150 / 200"
    whole = "70% of a bare read and upload, and over 100% of the cores alone"
    rows = [
        ("Fast, one array on the device", fast, on_device(parts, "fast", False)),
        ("Fast, a batch of 4 MiB chunks", fast, on_device(parts, "fast", True)),
        ("Dense, one array on the device", dense, on_device(parts, "dense", False)),
        ("Dense, a batch of 4 MiB chunks", dense, on_device(parts, "dense", True)),
        ("`compress`, from the page cache", whole, beside(parts, job.ON_GPU, job.BARE, job.ON_CPU)),
        (
            "The same, with the command's start",
            "",
            beside(parts, job.COMMAND, job.BARE, job.ON_CPU),
        ),
        ("`verify --against`", "50% of `compress`", beside(parts, job.VERIFY, job.ON_GPU)),
        (
            "A store read into GPU memory",
            "Over 100% of a pinned copy of the values",
            beside(parts, job.READ, job.PINNED_COPY),
        ),
    ]
    lines = ["| What | Goal on an H100 | Measured |", "|---|---|---|"]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, *hardware_of(results, parts)])


def hardware_of(results, parts):
    titles = [tables[0]["title"] for name, tables in parts.items() if name in ("gpu", "job")]
    if not titles:
        return []
    card, machine = re.match(r"GPU \((.*)\), ", titles[0])[1], results[0]["machine"]
    size = re.search(r"file of (.+?),", " ".join(titles))
    host = f"{machine['cores']} cores of {machine['processor']}"
    return ["", f"Measured on {card} with {host}{f', for a file of {size[1]}' if size else ''}."]


def put(table, page=PAGE):
    before, rest = page.read_text().split(START)
    page.write_text(f"{before}{START}\n{table}\n{END}{rest.partition(END)[2]}")


if __name__ == "__main__":
    table = table_of([json.loads(p.read_text()) for p in map(Path, sys.argv[1:]) if p.exists()])
    put(table)
    print(table)
