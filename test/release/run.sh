#!/usr/bin/env bash
# Builds the release from git history, and runs the tests that compare the working tree with it. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."

commit=f40fe57
release="$PWD/.lab/release-$commit"

if [[ ! -d "$release" ]]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The release, commit $commit, is not in this clone. Run: git fetch --unshallow" >&2
    exit 1
  fi
  # Built under another name, so that an interrupted build is not mistaken for a finished one.
  rm -rf "$release.partial"
  mkdir -p "$release.partial"
  git archive "$commit" | tar -x -C "$release.partial"
  npm ci --prefix "$release.partial" --omit dev --ignore-scripts --no-audit --no-fund
  node_modules/.bin/tsc -p "$release.partial"
  mv "$release.partial" "$release"
fi

RELEASE_FOLDER="$release" node_modules/.bin/vitest run --config test/release/vitest.config.ts "$@"
