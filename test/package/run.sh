#!/usr/bin/env bash
# Installs the package outside the checkout, from its tarball and from git (the last commit), and uses it as a user would.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

check_install() {
  local project="$scratch/$1" package="$2"
  echo "Installing $package"
  mkdir "$project"
  cp "$root"/test/package/*.[cm][jt]s "$project"
  cd "$project"
  echo '{ "private": true }' >package.json
  npm install --loglevel error --no-audit --no-fund --engine-strict "$package"

  # Library checks stay on, so a declaration that needs one of our dev dependencies fails here.
  node "$root/node_modules/typescript/bin/tsc" --noEmit --strict --module node16 --target es2023 --lib es2023 \
    --typeRoots "$root/node_modules/@types" --types node typed.mts typed.cts
  # An empty Docker configuration keeps the user's logins and credential helpers out of the tests.
  DOCKER_CONFIG="$project/docker" node --test installed.test.mjs
}

cd "$root"
npm pack --loglevel error --pack-destination "$scratch"
tarball="$(echo "$scratch"/image-placement-*.tgz)"
node_modules/.bin/publint run --strict "$tarball"
node_modules/.bin/attw "$tarball"

check_install tarball "$tarball"
check_install git "git+file://$root#$(git -C "$root" rev-parse HEAD)"
