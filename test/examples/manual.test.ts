// Runs each example of the manual: a `js` block, followed by a `text` block with its output.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { parse } from 'yaml';

const ROOT = new URL('../../', import.meta.url);
const PAGES = ['README.md', ...readdirSync(new URL('docs', ROOT)).map((name) => `docs/${name}`)];

const read = (path: string) => readFileSync(new URL(path, ROOT), 'utf8');

async function runNode(args: string[]) {
  const options = { cwd: fileURLToPath(ROOT), env: { ...process.env, FORCE_COLOR: '0' }, timeout: 25_000 };
  return (await promisify(execFile)(process.execPath, args, options)).stdout;
}

function examplesIn(page: string) {
  // The code may not cross a fence, or a block with no output would be joined to the next example.
  const pairs = read(page).matchAll(/^```js\n((?:(?!^```).)*)^```\s+^```text\n(.*?)^```$/gms);
  return [...pairs].map(([, code, output]) => ({ page, code, output }));
}

const EXAMPLES = PAGES.flatMap(examplesIn);

test('the manual has an example with its output', () => {
  expect(EXAMPLES).not.toEqual([]);
});

test.each(EXAMPLES)('an example of $page prints what the page shows', async ({ code, output }) => {
  expect(await runNode(['--input-type=module', '--eval', code])).toBe(output);
});

test('the example of an audit has the result that the manual shows', async () => {
  const [summary] = /^4 workloads.*$/m.exec(read('docs/auditing.md'))!;
  expect((await runNode(['build/examples/audit.js'])).split('\n')).toEqual([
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

test('the package, the chart and the Helm plugin have the version that the changelog starts with', () => {
  const [, version] = /^## (.+)$/m.exec(read('CHANGELOG.md'))!;
  const [chart, plugin] = ['chart/Chart.yaml', 'helm-plugin/plugin.yaml'].map((path) => parse(read(path)));
  const versions = [JSON.parse(read('package.json')).version, chart.version, chart.appVersion, plugin.version];
  expect(new Set(versions)).toEqual(new Set([version]));
});
