import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

// `npm test` compiles the examples first. The cdk8s and Pulumi ones run in test/compat.
async function run(name: string) {
  const script = fileURLToPath(new URL(`../../build/examples/${name}.js`, import.meta.url));
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [script], { timeout: 25_000 });
  expect(stderr).toBe('');
  return stdout;
}

test.each([
  ['quick-start', /@sha256:.*'armv7l'.*'amd64', 'arm'.*NOT_FOUND: .*restarts: false, warnings: \[ 'USED_PREVIOUS' \]/s],
  ['auto-updater', /^Not 1.10\. .*\nStay on \S+:1.9\nUpdate to \S+:1.10\nTry again later: UNREACHABLE\n$/],
  ['resolve-images', /web:1: linux\/amd64, linux\/arm64, linux\/arm\/v7\n.*runs sha256:.*runs nothing.*NOT_FOUND/s],
  ['place-batch', /^web: linux\/amd64, .*linux\/arm64.*\ntool: linux\/amd64\n$/],
  ['windows-workload', /1 of 2 nodes fit.*needs Windows build 10.0.20348; node has 10.0.17763/s],
  ['air-gap', /Runs on: linux\/amd64, linux\/arm64.*docker load: \S+web:1\n.*pull: \S+web:1@sha256:/s],
  ['site-names', /^registry.site.example\/mirror\/sample\/tool:1 runs on linux\/amd64\n$/],
  ['admission', /"op":"add","path":"\/spec\/affinity".*"values":\["amd64"\]/],
  ['place-file', /\$\{REGISTRY\}\/sample\/tool:1 # built.*node.platform.arch==x86_64/s],
])('%s runs, prints its result and exits', async (name, expected) => {
  expect(await run(name)).toMatch(expected);
});
