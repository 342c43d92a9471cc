"""Damaged snapshots read, or get an error, in little memory. GPUZARR_TEST_MUTANTS runs more."""

import os
import random
import struct
import tracemalloc

import numpy as np
import pytest

import gpuzarr
from tests.support import snapshots

MUTANTS = int(os.environ.get("GPUZARR_TEST_MUTANTS", 60))
NUMBERS = [0, 1, 3, 8, 255, 256, 2**20, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
DOUBLES = [np.nan, np.inf, -1.0, 1e308, 5e-324]
INFO = struct.pack(">4s8s7i", b"X   ", b"FLOAT   ", 1, 1, 0, 0, 0, 0, 0)
BLOCKS = {"X": [b"1234", b"5678"], "Y": [b"1234", b"5678"], "INFO": [INFO] * 2}


def tipsy(path):
    snapshots.write_tipsy(path)
    path.with_name("snap.iord").write_text("\n".join(map(str, [60, *range(60)])))
    path.with_name("snap.param").write_text(
        "bPeriodic=1\nbComove=1\ndPeriod=1\ndKpcUnit=5e4\ndMsolUnit=1e16\ndHubble0=2.9\n"
    )


SEEDS = {
    "format 1": lambda path: snapshots.write_gadget(
        path, snapshots.particles((3, 4, 0, 0, 1, 0)), 2
    ),
    "format 2": lambda path: snapshots.write_gadget(
        path, snapshots.particles((2, 2, 0, 0, 1, 0)), 2, ">", 2, BLOCKS
    ),
    "tipsy": tipsy,
    "genericio": lambda path: snapshots.write_genericio(
        path, dict(list(snapshots.hacc_variables(5).items())[:4]), [2, 3], filter_name=b""
    ),
}


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(min(len(content), chance.choice([32, 192, 9999])) + 1)
        order, kind = chance.choice("<>"), chance.randrange(8)
        if kind == 0:
            del content[at : at + chance.choice([1, 4, 9999])]
        elif kind == 1:
            content[at : at + 1] = chance.randbytes(chance.choice([1, 1, 5]))
        else:
            code, value = "d", chance.choice(DOUBLES)
            if kind > 2:
                code, value = (
                    ("Q", chance.choice(NUMBERS))
                    if kind > 5
                    else ("I", chance.choice(NUMBERS[:10]))
                )
            word = struct.pack(order + code, value)
            at -= at % (8 if code == "Q" else 4)
            content[at : at + len(word)] = word
    if content.startswith(b"HACC") and len(content) > 16:  # so that the parser is reached
        length = int.from_bytes(content[8:16], "little")
        if length < len(content):
            content[: length + 8] = snapshots.sealed(bytes(content[:length]))
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_snapshot_reads_or_gets_an_error(name, tmp_path, target):
    (folder := tmp_path / "in").mkdir()
    SEEDS[name](folder / "snap")
    originals = {path: path.read_bytes() for path in sorted(folder.iterdir())}
    gpuzarr.compress_store(folder, target, preset="cosmology", dry_run=True)
    chance, refused = random.Random(name), 0
    tracemalloc.start()
    try:
        for _ in range(MUTANTS):
            path = chance.choice(list(originals))
            path.write_bytes(mutated(originals[path], chance))
            tracemalloc.reset_peak()
            try:
                gpuzarr.compress_store(folder, target, preset="cosmology", dry_run=True)
                snapshots.values_of(folder)
            except gpuzarr.GPUZarrError:
                refused += 1
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
            path.write_bytes(originals[path])
    finally:
        tracemalloc.stop()
    assert MUTANTS // 10 < refused < MUTANTS * 9 // 10
