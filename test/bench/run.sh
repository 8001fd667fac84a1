#!/usr/bin/env bash
# Usage: bash test/bench/run.sh [--rounds N] [CASE...]. Needs a build; `npm run bench` makes one.
set -euo pipefail

bench="$(cd "$(dirname "$0")" && pwd)"
export PATH="$PATH:$bench/../../.lab/conda/bin"

if [[ ! "$bench/node_modules/.package-lock.json" -nt "$bench/package-lock.json" ]]; then
  npm ci --prefix "$bench" --ignore-scripts --no-audit --no-fund >&2
fi
yq="$bench/../../.lab/yq"
if [[ ! -x "$yq/bin/yq" ]] && command -v micromamba >/dev/null; then
  micromamba create -q -y -p "$yq" -c conda-forge go-yq >&2
fi
PATH="$yq/bin:$PATH" exec node "$bench/main.js" "$@"
