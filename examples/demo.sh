#!/usr/bin/env bash
# Sets up .venv and runs `gpuzarr demo`.
set -euo pipefail
cd "$(dirname "$0")/.."
. .ci/environment.sh
use_environment plot
exec gpuzarr demo "$@"
