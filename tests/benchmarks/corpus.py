"""Measures the codec on real arrays: python -m tests.benchmarks.corpus PART CORPUS

ratios  each mode beside SZ3 and zfp, at three bounds. It checks every value of gpuzarr's
speeds  each mode beside SZ3, at 1e-3 of the range, in processor time
exact   pointwise bounds beside BitRound, and lossless streams beside Blosc

CORPUS is a folder of .npy files. `ratios --peers FILE.csv` adds compressors that need other
software. That file has the columns name, range_error and raw, and one of sizes for each compressor.
"""

import argparse
import csv
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numcodecs
import numpy as np

import gpuzarr
from gpuzarr.bench.peers import PEERS, arranged, blosc_in_one_thread
from tests.support.checks import assert_in_bound

MODES = ("fast", "dense", "archive")
RANGE_ERRORS = (1e-2, 1e-3, 1e-4)
FILL_THRESHOLD = 1e30
ROUNDS = 7


def read_corpus(folder):
    """Returns each array of the folder by its name."""
    arrays = {path.stem: np.load(path) for path in sorted(folder.glob("*.npy"))}
    if not arrays:
        raise SystemExit(f"{folder} has no .npy file")
    return arrays


def is_fill(values):
    return np.abs(values) > FILL_THRESHOLD


def fill_values(values):
    return np.unique(values[is_fill(values)]).tolist()


def settings_for(values, range_error):
    span = np.ptp(values[~is_fill(values)].astype("f8"))
    return {"abs_error": range_error * float(span), "keep": fill_values(values)}


def peer_coder(name, values, bound):
    """Gives the peer its best case: no fill values, and N x 3 arrays laid out by column."""
    [peer] = (peer for peer in PEERS if peer.name == name)
    plain = arranged(np.where(is_fill(values), 0, values).astype(values.dtype))
    return peer.prepare(peer.load(threads=1), plain, bound)


def checked_size(values, settings, mode):
    stream = gpuzarr.compress(values, **settings, mode=mode)
    assert_in_bound(gpuzarr.decompress(stream), values, settings)
    return len(stream)


def print_table(title, rows):
    """Prints rows of figures by array and column, and returns each column's geometric mean."""
    columns = list(next(iter(rows.values())))
    means = {column: geometric_mean(row[column] for row in rows.values()) for column in columns}
    print(f"\n| {title} | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for name, row in {**rows, "Geometric mean": means}.items():
        print(f"| {name} | " + " | ".join(f"{row[column]:.2f}" for column in columns) + " |")
    return means


def ratios(arrays, peers_file):
    listed = list(csv.DictReader(peers_file.read_text().splitlines())) if peers_file else []
    for range_error in RANGE_ERRORS:
        rows = {}
        for name, values in arrays.items():
            settings = settings_for(values, range_error)
            sizes = {mode: checked_size(values, settings, mode) for mode in MODES}
            for peer in "SZ3", "zfp":
                sizes[peer] = len(peer_coder(peer, values, settings["abs_error"]).encode())
            for entry in listed:
                if (entry["name"], float(entry["range_error"])) == (name, range_error):
                    others = sorted(entry.keys() - {"name", "range_error", "raw"})
                    sizes |= {f"{peer}, as listed": int(entry[peer]) for peer in others}
            rows[name] = {column: values.nbytes / size for column, size in sizes.items()}
        print_table(f"Ratio at {range_error:g}", rows)


def best_seconds(calls):
    """Times the calls in turn, so that a drift in the machine's speed falls on all alike."""

    def seconds(call):
        start = time.process_time()
        call()
        return time.process_time() - start

    return np.min([[seconds(call) for call in calls] for _ in range(ROUNDS)], axis=0)


def speeds(arrays):
    columns = ("compress", "decompress", "SZ3 compress", "SZ3 decompress")
    for mode in MODES:
        rows = {}
        for name, values in arrays.items():
            settings = settings_for(values, 1e-3)
            compress = partial(gpuzarr.compress, values, **settings, mode=mode)
            sz3 = peer_coder("SZ3", values, settings["abs_error"])
            decoders = partial(gpuzarr.decompress, compress()), partial(sz3.decode, sz3.encode())
            seconds = best_seconds([compress, decoders[0], sz3.encode, decoders[1]])
            rows[name] = dict(zip(columns, values.nbytes / seconds / 1e9, strict=True))
        means = print_table(f"GB/s, {mode}", rows)
        multiples = (means[column] / means[f"SZ3 {column}"] for column in columns[:2])
        print("\n{}: {:.1f} / {:.1f} times SZ3's speed".format(mode, *multiples))


def gain(values, settings, mode, theirs, shuffle):
    """Returns Blosc-zstd's size for `theirs`, divided by gpuzarr's for `values`."""
    blosc = numcodecs.Blosc("zstd", clevel=5, shuffle=shuffle)
    return len(blosc.encode(theirs)) / checked_size(values, settings, mode)


def exact(arrays):
    rounding, lossless = numcodecs.BitRound(9), {"lossless": True}
    by_bytes, by_bits = numcodecs.Blosc.SHUFFLE, numcodecs.Blosc.BITSHUFFLE
    plain_rows, rounded_rows = {}, {}
    for name, values in arrays.items():
        rounded = rounding.encode(values).view(values.dtype)
        plain_rows[name] = {
            "pointwise": gain(values, {"pointwise_error": 2**-10}, "dense", rounded, by_bytes),
            "lossless": gain(values, lossless, "dense", values, by_bytes),
        }
        if values.dtype == np.float32:
            rounded_rows[name] = {
                f"{how}, {mode}": gain(given, lossless, mode, given, by_bits)
                for how, given in (("after BitRound", rounded), ("as float64", values.astype("f8")))
                for mode in MODES[:2]
            }
    print_table("Dense, times smaller than Blosc", plain_rows)
    if rounded_rows:
        print_table("Lossless, times smaller than Blosc", rounded_rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=("ratios", "speeds", "exact"))
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peers", type=Path)
    arguments = parser.parse_args()
    parts = {
        "ratios": partial(ratios, peers_file=arguments.peers),
        "speeds": speeds,
        "exact": exact,
    }
    with blosc_in_one_thread():
        parts[arguments.part](read_corpus(arguments.corpus))
