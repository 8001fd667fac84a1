#!/usr/bin/env bash
# Checks the packed SDK against @kubernetes/client-node, cdk8s, Pulumi and dockerode, in a temporary project.
# The clouds' SDKs only give their types: a client of theirs would look for credentials.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
project="$(mktemp -d)"
trap 'rm -rf "$project"' EXIT

# @kubernetes/client-node crashes on import before Node 22.19.
if ! node -e 'const [major, minor] = process.versions.node.split(".").map(Number); process.exit(major * 100 + minor >= 2219 ? 0 : 1)'; then
  node24="$(bash "$root/test/compat/node.sh" 24)"
  PATH="$node24:$PATH"
fi

cd "$root"
npm pack --loglevel error --pack-destination "$project"
cp test/compat/*.json test/compat/*.ts test/support/tls.ts examples/{cdk8s,pulumi}.ts examples/cloud/*.ts "$project"
# The same lines must compile with the older major versions.
sed -e "s#'@kubernetes/client-node'#'client-node-1'#; s#'dockerode'#'dockerode-3'#" test/compat/types.ts >"$project/older-types.ts"

cd "$project"
# The only install scripts build ssh2's optional native parts.
npm ci --loglevel error --no-audit --no-fund --ignore-scripts
npm install --loglevel error --no-audit --no-fund --no-save --ignore-scripts ./image-placement-*.tgz

for exact in true false; do
  echo "Compiling with exactOptionalPropertyTypes $exact"
  node "$root/node_modules/typescript/bin/tsc" --exactOptionalPropertyTypes "$exact"
done

# An empty Docker configuration keeps the user's logins and credential helpers out of the tests.
DOCKER_CONFIG="$project/docker" node --test build/*.test.js
