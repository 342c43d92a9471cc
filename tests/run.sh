#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. .ci/environment.sh
use_environment test
exec python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
