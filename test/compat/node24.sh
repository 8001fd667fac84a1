#!/usr/bin/env bash
# Prints the bin folder of a Node 24, which it installs from conda-forge into .lab/node24 the first time.
#   PATH="$(bash test/compat/node24.sh):$PATH" npm test
set -euo pipefail

prefix="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.lab/node24"

if [[ "$("$prefix/bin/node" --version 2>/dev/null)" != v24.* ]]; then
  if ! command -v micromamba >/dev/null; then
    echo 'Installing Node 24 needs micromamba. Install it, or put Node 24 first on PATH yourself.' >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'nodejs=24' >&2
fi
echo "$prefix/bin"
