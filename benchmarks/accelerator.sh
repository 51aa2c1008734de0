#!/usr/bin/env bash
# Check sst-jax on this machine's GPU against its CPU, and time it beside PyTorch:
#   benchmarks/accelerator.sh [--parts steps methods speed] [--bart DIRECTORY] [--toy]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv-benchmarks
extra=
if command -v nvidia-smi > /dev/null; then extra='[cuda]'; fi
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --editable "$root$extra" 'torch>=2.16'
exec "$venv/bin/python" "$root/benchmarks/accelerator.py" "$@"
