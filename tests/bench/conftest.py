import json

import pytest

from gpuzarr.cli.main import main


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    """Runs the command for one round in an empty folder, and returns its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(flags):
        status = main(["bench", "--rounds", "1", "--json", *flags.split()])
        output, errors = capsys.readouterr()
        assert status == 0, errors
        return json.loads(output)

    return run
