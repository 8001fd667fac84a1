#!/usr/bin/env bash
# Compares each entry point's exports with its committed report. With --local, rewrites the reports.
set -euo pipefail
cd "$(dirname "$0")/../.."

for config in test/api/api-extractor*.json; do
  node_modules/.bin/api-extractor run --config "$config" "$@"
done
