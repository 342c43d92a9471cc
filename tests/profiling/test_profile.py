"""`--profile`: what it counts, whom it blames, and the trace that it leaves."""

import json
import math
import re
import time
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import task_blocks
from gpuzarr.profiling import profiler
from gpuzarr.profiling.profile import profile_of
from gpuzarr.profiling.timings import StageStats
from gpuzarr.storage import local
from gpuzarr.storage.local import LocalFolder
from tests.support import awkward
from tests.support.stores import contents, is_data, spy_on_writes

SETTINGS = {"abs_error": 0.01, "shards": (1, 64, 96)}


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(local.os, "fsync", lambda _: None)


def slow_down(monkeypatch, owner, name):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: time.sleep(0.3) or original(*given))


@pytest.mark.parametrize(
    ("owner", "stage", "advice"),
    [
        (BlockReader, "read", "Reading .* source on faster"),
        (LocalFolder, "write", "Writing .* target on"),
    ],
)
def test_it_blames_the_storage_that_is_slow(
    owner, stage, advice, source, target, trace, client, monkeypatch
):
    slow_down(monkeypatch, owner, stage)
    profile = gpuzarr.compress_store(
        source, target, **SETTINGS, client=client, profile=trace
    ).profile
    assert profile.limiting_stage == stage
    assert re.match(advice, profile.advice)


def test_it_blames_encoding_in_dense_mode_from_memory(target, trace):
    array = awkward.field((64, 256, 256))
    settings = {"abs_error": 0.1, "mode": "dense", "shards": (4, 256, 256), "workers": 1}
    profile = gpuzarr.compress_store(array, target, **settings, profile=trace).profile
    assert profile.limiting_stage == "encode"
    assert profile.advice.endswith("add workers or GPUs, or use mode='fast'.")


def stats(*seconds, nbytes=0, queued=0):
    made = StageStats()
    for own in seconds:
        made.count(own, nbytes, queued)
    return made


@pytest.mark.parametrize(
    ("stages", "limit", "remedy"),
    [
        ({"read": stats(9, queued=9), "write": stats(10)}, "read", "faster storage"),
        ({"read": stats(9), "measure": stats(1)}, "read", "give abs_error in place of"),
        ({"write": stats(9, nbytes=1000)}, "write", "larger shards"),
        ({"write": stats(9, nbytes=1 << 24)}, "write", "mode='dense'"),
        ({"to device": stats(9), "encode": stats(1)}, "to device", "the bus is full"),
        ({"to device": stats(1), "encode": stats(9)}, "encode", ": add GPUs."),
        ({"encode": stats(9), "idle": stats(7)}, "idle", "fewer workers"),
    ],
)
def test_each_limit_has_its_remedy(stages, limit, remedy):
    profile = profile_of(10, {"one": {"idle": stats(1)} | stages}, is_dense=False)
    assert (profile.limiting_stage, remedy in profile.advice) == (limit, True)
    assert sum(row.share for row in profile.stages if row.worker == "all") == pytest.approx(1)


def test_percentiles_are_those_of_the_calls():
    seconds = np.random.default_rng(0).lognormal(-5, 2, 5000)
    merged = stats(*seconds[:100])
    merged.add(stats(*seconds[100:]))
    for share in (0.5, 0.99):
        exact = np.quantile(seconds, share, method="inverted_cdf")
        assert merged.latency(share) == pytest.approx(exact, rel=0.022)


def test_it_counts_every_call_and_byte_of_each_worker(source, target, trace, client, tmp_path):
    report = gpuzarr.compress_store(
        source, target, range_error=1e-3, shards=(1, 64, 96), client=client, profile=trace
    )
    rows = {(row.worker, row.stage): row for row in report.profile.stages}
    written = [len(content) for key, content in contents(target).items() if is_data(key)]
    shard = 64 * 96 * 4
    expected = {"read": [shard] * 80, "measure": [shard] * 40, "encode": [shard] * 40}
    workers = {worker for worker, _ in rows} - {"all"}
    assert {name.split()[0] for name in workers} == set(client.nthreads())
    for stage, sizes in (expected | {"write": written}).items():
        total, own = rows["all", stage], [rows[w, stage] for w in workers if (w, stage) in rows]
        assert (total.calls, total.nbytes) == (len(sizes), sum(sizes))
        assert total.sizes == Counter(2 ** math.ceil(math.log2(size)) for size in sizes)
        assert sum(row.nbytes for row in own) == total.nbytes
        assert 0 < total.median_seconds <= total.p99_seconds

    document = json.loads(trace.read_text())
    assert document["profile"] == json.loads(json.dumps(report.to_dict()["profile"]))
    events = document["traceEvents"]
    assert {e["args"]["name"] for e in events if e["name"] == "process_name"} == workers
    spans = sorted((e["tid"], e["ts"], e["dur"], e["name"]) for e in events if e["ph"] == "X")
    names = Counter(name for *_, name in spans)
    assert (names["read"], names["write"], names["Measuring"] > 0) == (80, 40, True)
    assert all(a[0] != b[0] or a[1] + a[2] <= b[1] for a, b in pairwise(spans))

    gpuzarr.compress_store(source, tmp_path / "plain", range_error=1e-3, shards=(1, 64, 96))
    assert contents(target) == contents(tmp_path / "plain")


def test_a_long_jobs_trace_is_cut_and_its_counts_are_not(source, target, trace, monkeypatch):
    monkeypatch.setattr(profiler, "_MOST_SPANS", 25)
    report = gpuzarr.compress_store(source, target, **SETTINGS, profile=trace)
    names = Counter(event["name"] for event in json.loads(trace.read_text())["traceEvents"])
    assert names["read"] + names["encode"] + names["write"] == 25
    assert report.profile.stages[0].calls == 40


def test_a_job_that_fails_leaves_its_profile(source, target, trace, monkeypatch):
    spy_on_writes(monkeypatch, room=30)
    with pytest.raises(gpuzarr.GPUZarrError, match="No space left"):
        gpuzarr.compress_store(source, target, **SETTINGS, profile=trace)
    stages = json.loads(trace.read_text())["profile"]["stages"]
    assert next(row["calls"] for row in stages if row["stage"] == "write") == 30


def test_the_command_prints_a_table_and_one_sentence(source, target, trace, capsys):
    assert main(["compress", str(source), str(target), "--abs-error=1", f"--profile={trace}"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"^worker +stage +share +calls +bytes +seconds +median +99%", printed, re.M)
    assert re.search(
        r"^limit +[A-Z][\w ]+ limits this job, with \d+% of its time: .*\.$", printed, re.M
    )


@pytest.mark.parametrize("place", ["in.npy", "out.zarr", "missing/trace.json", ".", "s3://a/b"])
def test_a_wrong_place_is_refused_before_any_work(place, source, target, monkeypatch):
    monkeypatch.chdir(source.parent)
    before = source.read_bytes()
    with pytest.raises(ValueError, match="the profile"):
        gpuzarr.compress_store(source, target, abs_error=1, profile=place)
    assert (target.exists(), source.read_bytes()) == (False, before)


@pytest.mark.parametrize("workers", [8, 64, 512])
def test_more_workers_bring_no_more_tasks_a_second(workers):
    """For 100 TB, whose last tasks are short enough that all workers end together."""
    total = remaining = 10**14
    sizes, block = [], 64 << 20
    while remaining > 0:
        sizes.append(block * task_blocks(total, remaining, workers, block))
        remaining -= sizes[-1]
    assert len(sizes) < total / (workers * (64 << 20)) + 6 * workers
    assert sizes[-1] <= total / workers / 32


def test_even_the_last_task_of_a_gpu_worker_has_blocks_enough_to_overlap():
    block = 64 << 20
    assert task_blocks(64 * block, block, 16, block) == 1
    assert task_blocks(64 * block, block, 16, block, on_gpus=True) == 16
