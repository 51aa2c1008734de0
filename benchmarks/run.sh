#!/usr/bin/env bash
# Install the peers in a virtual environment of their own, then print the ratios:
#   benchmarks/run.sh RUN [--parts deletion decoding small paper command-line]
# one_pass.py then runs in the same environment.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv-benchmarks
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --editable "$root" 'torch>=2.16' ctranslate2 psutil
exec "$venv/bin/python" "$root/benchmarks/compare.py" "$@"
