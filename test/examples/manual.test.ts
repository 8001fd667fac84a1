// Runs each example of the README and the guides: a `js` block, followed by a `text` block with its output.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';

const ROOT = new URL('../../', import.meta.url);
const GUIDES = readdirSync(new URL('docs/guides', ROOT)).filter((name) => name.endsWith('.md'));

const read = (path: string) => readFileSync(new URL(path, ROOT), 'utf8');

async function runNode(args: string[]) {
  const options = { cwd: fileURLToPath(ROOT), env: { ...process.env, FORCE_COLOR: '0' }, timeout: 25_000 };
  return (await promisify(execFile)(process.execPath, args, options)).stdout;
}

function examplesIn(page: string) {
  // The code may not cross a fence, or a block with no output would be joined to the next example.
  const pairs = read(page).matchAll(/^```js\n((?:(?!^```).)*)^```\s+^```text\n(.*?)^```$/gms);
  return [...pairs].map(([, code, output], index) => ({ number: index + 1, code, output }));
}

describe.each(['README.md', ...GUIDES.map((name) => `docs/guides/${name}`)])('%s', (page) => {
  const examples = examplesIn(page);

  test('has an example with its output', () => {
    expect(examples).not.toEqual([]);
  });

  test.each(examples)('example $number prints what the page shows', async ({ code, output }) => {
    expect(await runNode(['--input-type=module', '--eval', code])).toBe(output);
  });
});

test('the audit that ends `npm start` has the result that the arm64 guide shows', async () => {
  const [summary] = /^4 workloads.*$/m.exec(read('docs/guides/moving-to-arm64.md'))!;
  expect((await runNode(['build/examples/audit.js'])).split('\n')).toEqual([
    '',
    'An audit of four services:',
    'web: ok',
    'report: at-risk, kept off arm64 by its image',
    'shop: ok, kept off arm64 by its constraint',
    'cache: ok, kept off arm64 by its placement',
    summary,
    '',
  ]);
});

test('the README states the Node.js versions that package.json does', () => {
  const ranges: string[] = JSON.parse(read('package.json')).engines.node.split(' || ');
  const versions = ranges.map((range) => `${range.replace(/^(\^|>=)|(\.0)+$/g, '')}+`);
  const [stated] = /Node\.js \d.*?\+\./s.exec(read('README.md'))!;
  expect(stated.match(/[\d.]+\+/g)).toEqual(versions);
});
