#!/usr/bin/env bash
# Runs one job from the packed SDK under Jest, tsx, ts-node, esbuild, ncc, Node 22, Bun and Deno, in a temporary project.
# Give it a tarball, or it packs one.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

if (($# > 0)); then cp "$1" "$scratch"; else (cd "$root" && npm pack --loglevel error --pack-destination "$scratch"); fi
node22="$(bash "$root/test/compat/node.sh" 22)"

mkdir "$scratch/project" "$scratch/tmp"
cd "$scratch/project"
cp "$root"/test/loaders/*.{json,ts,mjs} .
npm ci --loglevel error --no-audit --no-fund
npm install --loglevel error --no-audit --no-fund --no-save --ignore-scripts "$scratch"/*.tgz
# Deno imports only what package.json names.
npm pkg set 'dependencies.image-placement=*'

pem="$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -days 1 \
  -subj /CN=loaders -addext subjectAltName=IP:127.0.0.1 2>/dev/null)"

# An empty environment keeps the user's logins and proxies out of the tests, and the tools' caches out of the user's home.
env -i PATH="$PATH" HOME="$scratch/tmp" TMPDIR="$scratch/tmp" DENO_NO_UPDATE_CHECK=1 DO_NOT_TRACK=1 \
  NODE_22="$node22/node" KEY_AND_CERTIFICATE="$pem" node --test --test-reporter spec loaders.test.mjs
