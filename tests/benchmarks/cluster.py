"""Measures the parts of docs/clusters.md's model: python -m tests.benchmarks.cluster PART FOLDER

scheduler  what a task costs the scheduler and the job's process, with 512 workers that do nothing
profile    what --profile adds to a job
"""

import argparse
import math
import pickle
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import dask.config
import distributed
import psutil

import gpuzarr
from gpuzarr.pipelines.runtime import runner as run
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.pipelines.writing import folder_sync, tasks
from gpuzarr.profiling.profiler import Pass, Profiler
from gpuzarr.profiling.timings import Recorder
from tests.benchmarks.pipeline import make_source, remove
from tests.cluster.processes import NO_HTTP, running, wait_until

WORKERS, TOTAL, SHARD = 512, 10**14, 64 << 20
# With these, one process can hold all the workers. What they send the scheduler is unchanged.
LIGHT = {
    "distributed.admin.tick.interval": "1 hour",
    "distributed.admin.tick.cycle": "1 hour",
    "distributed.admin.system-monitor.interval": "1 hour",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
}


async def serve(file):
    def write(self, block_reader, blocks):
        time.sleep(2)
        return tasks.Written(blocks.count, 1, "none", (0.0, 1.0))

    tasks.ArrayWriter.write = write
    folder_sync._settle = lambda *arguments: None  # nothing was written, so no folder is there
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    dask.config.set(LIGHT)
    options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1"}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_file": file}
    workers = [await distributed.Worker(**options) for _ in range(WORKERS)]
    await workers[0].finished()


def tasks_for(workers):
    """Counts the tasks that write, and those that sync the folders afterwards."""
    count, remaining = math.ceil(TOTAL / SHARD / folder_sync._OBJECTS_A_TASK), TOTAL
    while remaining > 0:
        remaining -= SHARD * run.task_blocks(TOTAL, remaining, workers, SHARD, on_gpus=True)
        count += 1
    return count


def scheduler(folder):
    """A real job on a file of 8 TB, all of it a hole."""
    file, source, target = folder / "scheduler.json", folder / "hole", folder / "out.zarr"
    file.unlink(missing_ok=True)
    remove(target)
    with source.open("wb") as hole:
        hole.truncate(4 << 41)
    command = [sys.executable, "-m", "dask", "scheduler", "--host=127.0.0.1", "--port=0", *NO_HTTP]
    program = f"import asyncio, tests.benchmarks.cluster as b; asyncio.run(b.serve({str(file)!r}))"
    with (
        running([*command, f"--scheduler-file={file}"]) as process,
        running([sys.executable, "-c", program]),
        distributed.Client(scheduler_file=str(file), timeout=60) as client,
    ):
        wait_until(lambda: time.sleep(1) or len(client.nthreads()) == WORKERS, 600)

        def spent():
            return [
                time.perf_counter(),
                *(sum(p.cpu_times()[:2]) for p in (process, psutil.Process())),
            ]

        def since(start):
            return [end - begun for end, begun in zip(spent(), start, strict=True)]

        start = spent()
        time.sleep(20)
        seconds, beating, _ = since(start)
        sent, starts, submit = [], [], client.submit

        def counted(call, **options):
            starts[:] = starts or spent()
            sent.append(call)
            return submit(call, **options)

        client.submit = counted
        shape = 1 << 15, 1 << 13, 1 << 13
        gpuzarr.compress_store(source, target, abs_error=1, shape=shape, dtype="f4", client=client)
        wall, busy, own = since(starts)
    source.unlink()
    a_task = (busy - wall * beating / seconds) / len(sent)
    print(f"{len(sent)} tasks of {len(pickle.dumps(sent[0]))} bytes in {wall:.1f} s")
    print(f"scheduler: {beating / seconds:.0%} busy with no task, and {1e3 * a_task:.2f} ms a task")
    print(f"the job's process: {1e3 * own / len(sent):.2f} ms a task")
    print("tasks for 100 TB:", {workers: tasks_for(workers) for workers in (8, 64, WORKERS)})


def profile(folder, rounds=15):
    """Whole jobs differ by more than the profile costs, so its own work is timed too."""
    source, target, trace = (
        make_source(folder, 2, "npy"),
        folder / "out.zarr",
        folder / "trace.json",
    )
    seconds, timed = {None: [], trace: []}, None
    for turn in range(rounds):
        for file in list(seconds)[:: (-1) ** turn]:
            subprocess.run(["rm", "-rf", target], check=True)
            report = gpuzarr.compress_store(source, target, abs_error=0.01, workers=2, profile=file)
            seconds[file].append(report.seconds)
            timed = report.profile or timed
    plain, profiled = map(statistics.median, seconds.values())
    print(timed, f"without {plain:.3f} s, with {profiled:.3f} s", sep="\n")
    print(
        "each with over without:",
        sorted(round(b / a, 3) for a, b in zip(*seconds.values(), strict=True)),
    )

    lane, calls = Workspace(), sum(row.calls for row in timed.stages if row.worker == "all")
    gathered = Profiler()
    start = time.perf_counter()
    lane.begin(None, None, recorder := Recorder(calls))
    for _ in range(calls):
        with lane.timed("read", 1 << 22):
            pass
    timing = Pass(gathered, "")
    timing.add("", pickle.loads(pickle.dumps(recorder.finish("", 0))))
    timing.end()
    gathered.save(trace)
    own = time.perf_counter() - start
    print(f"{calls} calls are recorded, sent and saved in {1e3 * own:.1f} ms: {own / plain:.2%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scheduler, profile)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, help="for 3 GiB of scratch files")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments.folder)
