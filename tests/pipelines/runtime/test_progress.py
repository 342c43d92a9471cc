"""The lines of progress that a job prints."""

import numpy as np

import gpuzarr


def test_progress_counts_the_arrays_bytes_though_its_last_shard_is_nearly_empty(target, capsys):
    values, layout = np.ones((101, 250), "f4"), {"chunks": (50, 250), "shards": (100, 250)}
    gpuzarr.compress_store(values, target, abs_error=0.1, progress=True, **layout)
    gpuzarr.verify_store(target, values, progress=True)
    lines = [line.partition(" in ")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["Compressing 100% of 101.00 kB", "Verifying   100% of 101.00 kB"]
