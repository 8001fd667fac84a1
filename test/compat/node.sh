#!/usr/bin/env bash
# Prints the bin folder of the given major version of Node, which it installs from conda-forge into .lab the first time.
#   PATH="$(bash test/compat/node.sh 24):$PATH" npm test
set -euo pipefail

major="${1:?Give a major version, such as 24}"
prefix="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.lab/node$major"

if [[ "$("$prefix/bin/node" --version 2>/dev/null)" != "v$major".* ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "Installing Node $major needs micromamba. Install it, or put Node $major in $prefix yourself." >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "nodejs=$major" >&2
fi
echo "$prefix/bin"
