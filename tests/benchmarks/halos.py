"""Measures the evidence for the compact preset in docs/halos.md.

For each snapshot and each set of bounds, it prints the bytes a particle, and the largest share of
its tolerance that any check of `verify --halos` uses. Over 100% fails.

With `--compact`, it runs only the compact preset, and prints that verdict, the count of halos, and
the time and memory that the check takes with one worker.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from distributed import Client

import gpuzarr
from gpuzarr import text


def loosened(snapshot, field, factor):
    """Returns the settings of the compact preset, with one field's bound times a factor."""
    plan = gpuzarr.compress_store(snapshot, "unused", preset="cosmology-compact", dry_run=True)
    fields = {
        array.path: {key: factor * getattr(array, key)}
        for array in plan.arrays
        for key in ("abs_error", "range_error")
        if array.path.endswith(field) and getattr(array, key)
    }
    return {"preset": "cosmology-compact", "fields": fields}


def ladder(snapshot):
    yield "cosmology", {"preset": "cosmology", "mode": "dense"}
    yield "cosmology-compact", {"preset": "cosmology-compact"}
    for field in ("Coordinates", "Velocities"):
        for factor in (2, 4):
            yield f"{field} x {factor}", loosened(snapshot, field, factor)
    fifth = {"Coordinates": {"abs_error": "0.2spacing"}}
    yield "a fifth of the spacing", {"preset": "cosmology-compact", "fields": fifth}


def row(snapshot, store, settings, order):
    sorting = {"order": order} if order else {}
    report = gpuzarr.compress_store(snapshot, store, overwrite=True, **settings, **sorting)
    verdict = gpuzarr.verify_store(store, snapshot, halos=True)
    count = sum(halos.particles for halos in verdict.analyses)
    checks = [check for halos in verdict.analyses for check in halos.checks]
    worst = max(checks, key=lambda check: check.share_used, default=None)
    used = (f"{worst.share_used:.0%}", worst.measure) if worst else ("-", "-")
    return f"{report.compressed_nbytes / count:.2f}", *used, "ok" if verdict else "FAILED"


def measure_compact(snapshot, store, order):
    gpuzarr.compress_store(snapshot, store, preset="cosmology-compact", order=order)
    quiet = {"dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp"}
    # The worker is a thread of this process, so that its time and memory count here.
    with Client(processes=False, n_workers=1, threads_per_worker=1, **quiet) as one:
        start = time.process_time()
        verdict = gpuzarr.verify_store(
            store, snapshot, halos=True, client=one, scratch=store.parent / "sort"
        )
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(verdict)
    for halos in verdict.analyses:
        print(f"{halos.path} has {max(halos.source_halos, default=0):,} halos")
    print(f"the check took {seconds:.1f} CPU-s, and the process {peak >> 10} MiB at most")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshots", nargs="+")
    parser.add_argument("--order", help="as for `gpuzarr compress`")
    parser.add_argument("--compact", action="store_true", help="only that preset, in detail")
    arguments = parser.parse_args()
    heads = ("bounds", "bytes a particle", "tolerance used", "by", "result")
    for snapshot in arguments.snapshots:
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder) / "store.zarr"
            if arguments.compact:
                measure_compact(snapshot, store, arguments.order)
                continue
            rows = [(n, *row(snapshot, store, s, arguments.order)) for n, s in ladder(snapshot)]
        print(snapshot, text.table(heads, rows), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
