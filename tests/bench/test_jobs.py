"""The parts that time whole jobs through the GPU pipeline, and the table that is made of them."""

import json
import sys

import pytest

from gpuzarr.bench.parts import gpu
from gpuzarr.bench.parts import job as gpu_job
from gpuzarr.bench.parts.simulation import overlap_in
from gpuzarr.bench.stand_in import Speeds, StandInGpu
from gpuzarr.pipelines.runtime import overlap
from tests.benchmarks import gpu_table


@pytest.fixture(autouse=True)
def fresh_buffers(monkeypatch):
    monkeypatch.setattr(overlap, "_resources", overlap._Resources())


def test_the_simulation_says_what_it_is_and_traces_every_stage(bench, tmp_path):
    tables = bench("--parts simulation --size 4 --trace trace.json")["parts"]["simulation"]
    assert [table["title"].split()[0] for table in tables] == ["SIMULATION"] * 2
    for table in tables:
        *stages, pipeline, _ = table["rows"]
        assert pipeline["share"] == max(row["seconds"] for row in stages) / pipeline["seconds"]
    names = [e["name"] for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]]
    for stage in ("read", "to device", "encode", "from device", "write"):
        assert names.count(stage) == 8


def test_the_stand_in_overlaps_engines_but_not_the_work_of_one_stream_or_engine():
    device = StandInGpu(Speeds(bus=1, kernels=1, latency=1000), [])
    first, second, ends = device.new_stream(), device.new_stream(), []
    for stream, engine in (first, "upload"), (second, "upload"), (first, "kernels"):
        with stream:
            device.occupy(engine, 9000)
            ends.append(device.mark())
    assert [round(device.seconds_between(ends[0], end)) for end in ends] == [0, 10000, 10000]


def test_overlap_counts_only_different_stages(tmp_path):
    spans = [("read", 0, 40), ("read", 10, 50), ("write", 40, 60), ("Compressing", 0, 100)]
    events = [
        {"ph": "M", "tid": tid, "args": {"name": "tasks" if tid == 3 else "lane"}}
        for tid in range(4)
    ]
    events += [
        {"ph": "X", "tid": tid, "name": name, "ts": start, "dur": length}
        for tid, (name, start, length) in enumerate(spans)
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    assert overlap_in(tmp_path / "trace.json") == 0.2


def test_every_row_of_the_table_is_filled_from_one_run(emulated, bench, monkeypatch, tmp_path):
    commands = []
    monkeypatch.setitem(sys.modules, "nvidia.libnvcomp", None)
    for name, value in ("LEAST_BYTES", 32 << 10), ("CHUNK_BYTES", 16 << 10), ("MOCK_CELLS", 16):
        monkeypatch.setattr(gpu, name, value)
    monkeypatch.setattr(gpu_job, "_run_command", lambda *arguments: commands.append(arguments))
    results = bench("--parts gpu,job --size 0.25")
    assert commands

    page = tmp_path / "page.md"
    page.write_text(gpu_table.PAGE.read_text())
    gpu_table.put(gpu_table.table_of([]), page)
    assert page.read_text().count("| not measured |") == 8
    gpu_table.put(gpu_table.table_of([results]), page)
    assert "| not measured |" not in page.read_text()
    assert "Measured on emulated with" in page.read_text()
    assert page.read_text().endswith(gpu_table.PAGE.read_text().partition(gpu_table.END)[2])
