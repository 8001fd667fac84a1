// Runs in a project that has installed the package and the tools; see run.sh.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { copyFileSync, mkdtempSync, readFileSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { describe, test } from 'node:test';
import { promisify } from 'node:util';
import { buildSync } from 'esbuild';

const EXPECTED = JSON.parse(readFileSync('expected.json', 'utf8'));
const NODES = { 'this Node.js': process.execPath, 'Node.js 22': process.env.NODE_22 };
const tool = (name) => resolve('node_modules/.bin', name);
const DENO = [tool('deno'), 'run', '--allow-all', '--no-lock', '--cached-only', '--node-modules-dir=manual'];

async function run([program, ...args], cwd) {
  return (await promisify(execFile)(program, args, { cwd, timeout: 180_000 })).stdout;
}

async function checkJob(command, cwd) {
  assert.deepEqual(JSON.parse(await run(command, cwd)), EXPECTED);
}

/** Builds into a folder that has no node_modules above it, and runs the job from there. */
async function checkBundle(file, build) {
  const folder = mkdtempSync(join(tmpdir(), 'bundle-'));
  await build(folder);
  await checkJob([process.execPath, file], folder);
}

copyFileSync('job.ts', 'job.mts');
buildSync({ entryPoints: ['job.ts'], format: 'esm', outfile: 'plain/job.mjs' });
buildSync({ entryPoints: ['job.ts'], format: 'cjs', outfile: 'plain/job.cjs' });

describe('the job runs under', { concurrency: availableParallelism() }, () => {
  for (const tsconfig of ['tsconfig.json', 'tsconfig.node16.json']) {
    const config = { testRegex: 'job.spec.ts', transform: { '\\.ts$': ['ts-jest', { tsconfig }] } };
    test(`Jest and ts-jest, with ${tsconfig}`, () => run([tool('jest'), '--config', JSON.stringify(config)]));
  }

  test('ncc', () => checkBundle('index.js', (folder) => run([tool('ncc'), 'build', 'job.ts', '-t', '-o', folder])));

  for (const [format, file] of Object.entries({ esm: 'job.mjs', cjs: 'job.cjs' })) {
    const flags = ['--bundle', '--platform=node', `--format=${format}`];
    test(`esbuild, as ${format}`, () =>
      checkBundle(file, (folder) => run([tool('esbuild'), 'job.ts', ...flags, `--outfile=${join(folder, file)}`])));
  }

  test('ts-node, which checks the types for node16', () =>
    checkJob([tool('ts-node'), '--project', 'tsconfig.node16.json', 'job.ts']));
  test('tsx, in CommonJS', () => checkJob([tool('tsx'), 'job.ts']));
  test('tsx, in an ES module', () => checkJob([tool('tsx'), 'job.mts']));
  test('Node.js 22, with import', () => checkJob([process.env.NODE_22, 'plain/job.mjs']));
  test('Node.js 22, with require', () => checkJob([process.env.NODE_22, 'plain/job.cjs']));
  test('Node.js, when require may not load ES modules', () =>
    checkJob([process.execPath, '--no-experimental-require-module', 'plain/job.cjs']));
  test('Bun', () => checkJob([tool('bun'), 'job.mts']));
  test('Deno', () => checkJob([...DENO, 'job.mts']));
});

describe('import and require share one copy in', () => {
  for (const [name, node] of Object.entries(NODES)) test(name, () => run([node, 'one-copy.mjs']));
  test('Bun', () => run([tool('bun'), 'one-copy.mjs']));
  test('Deno', () => run([...DENO, 'one-copy.mjs']));
});
