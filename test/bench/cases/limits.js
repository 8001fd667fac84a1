import { ok, rejects } from 'node:assert';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout } from 'node:timers/promises';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { placeFile } from '../../../dist/index.js';
import { ms, table, worstOf } from '../report.js';
import { service, storedPod } from '../specs.js';
import { times } from '../workload.js';

const SIZE = 63 * 2 ** 20;
const IMAGE = 'registry.example/app:1';
const OPTIONS = { sources: [], overrides: { [IMAGE]: ['linux/amd64'] } };
const POD = JSON.stringify({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'web' },
  spec: { containers: [{ name: 'web', image: IMAGE }] },
});
const yaml = (value) => stringify(value, { aliasDuplicateObjects: false, indentSeq: false });

/** As many pieces as fit, each with its number in place of `NUMBER`. */
function fill(head, piece, between = '', tail = '') {
  const count = Math.floor(SIZE / (piece.length + between.length));
  const pieces = times(count, (at) => piece.replaceAll('NUMBER', `n${at.toString(36).padStart(5, '0')}`));
  return head + pieces.join(between) + tail;
}

const pod = storedPod(IMAGE, 'NUMBER');
const stackService = {
  image: IMAGE,
  environment: Object.fromEntries(times(12, (at) => [`SETTING_${at}`, 'an ordinary value'])),
  ports: ['80:8080'],
  deploy: { replicas: 3, placement: { constraints: ['node.labels.pool==general'] } },
};
const JSON_LIST = '{"apiVersion":"v1","kind":"List","items":[';
const CONFIG_MAP = `${POD}\n---\napiVersion: v1\nkind: ConfigMap\ndata:\n`;

const podList = (tail) => fill('apiVersion: v1\nkind: List\nitems:\n', yaml([pod]), '', tail);
const stack = (tail) => fill('services:\n', yaml({ NUMBER: stackService }).replace(/^(?=.)/gm, '  '), '', tail);
const aliases = (indent = '') =>
  times(12, (at) => `${indent}a${at}: &a${at} [${times(9, () => (at ? `*a${at - 1}` : 'x'))}]\n`).join('');
const TINY_POD = `---\n${yaml(JSON.parse(POD))}`;

const WITHIN = {
  'Pods in a YAML `List`': podList,
  'Pods in a JSON `List`': () => fill(JSON_LIST, JSON.stringify(pod), ',', ']}'),
  'Swarm services in JSON': () => fill('[', JSON.stringify({ ...service(IMAGE), Name: 'NUMBER' }), ',', ']'),
  'One stack file': stack,
  'One block of text': () => fill(`${CONFIG_MAP}  text: |\n`, '    an ordinary line of text, NUMBER\n'),
};

// Each time that such a collection outgrows its memory, V8 copies it in one step.
const HUGE_COLLECTIONS = {
  'One list of numbers': () => `${POD}{"apiVersion":"v1","kind":"Data","data":[${'0,'.repeat(SIZE / 2)}0]}`,
  'One mapping': () => fill(`${POD}{"apiVersion":"v1","kind":"ConfigMap","data":{`, '"key-NUMBER":"a"', ',', '}}'),
};

const PAST = {
  'Over 64 MiB': () => `${POD}\n`.repeat(2 ** 19 + 2 ** 16),
  'Nested too deep': () => `a: ${'['.repeat(SIZE)}`,
  'The same, in the last pod of a YAML `List`': () => podList(`  extra: ${'['.repeat(300)}${']'.repeat(300)}\n`),
  'The same, by indentation, in the last service': () =>
    stack(times(300, (at) => `${' '.repeat(4 + at)}a:\n`).join('')),
  'Too many aliases': aliases,
  'The same, in the last service': () => stack(aliases('    ')),
  'Too many values for the heap': () => `${JSON_LIST}${'{},'.repeat(SIZE / 3)}{}]}`,
  'Too many workloads for the heap, in JSON': () => fill(JSON_LIST, POD, ',', ']}'),
  'The same in YAML': () => fill('', TINY_POD),
  'The same, each with a block of text': () => fill('', `${TINY_POD}    args:\n    - |\n      text\n`),
};

export function trials({ folder }) {
  return Object.entries({ ...WITHIN, ...HUGE_COLLECTIONS, ...PAST }).map(([name, make], at) => {
    const path = join(folder, `limit-${at}`);
    writeFileSync(path, make());
    return { maxRounds: 1, heapMiB: 1024, args: { name, path } };
  });
}

export async function measure({ name, path }) {
  const bytes = readFileSync(path);
  const delay = monitorEventLoopDelay({ resolution: 10 });
  // The monitor sees a stall only between two of its own ticks.
  delay.enable();
  await setTimeout(30);
  const start = performance.now();
  if (name in PAST) await rejects(placeFile(bytes, OPTIONS), { code: 'TOO_LARGE' });
  else ok((await placeFile(bytes, OPTIONS)).text.includes('image-placement'));
  const elapsed = performance.now() - start;
  await setTimeout(30);
  return { ms: elapsed, stall: delay.max / 1e6 };
}

export function rows(trials) {
  const worst = (files, key) =>
    Math.max(...trials.filter(({ args }) => args.name in files).map((trial) => worstOf(trial, key)));
  function placed(name, files) {
    const stall = worst(files, 'stall');
    return [name, 'All placed, no stall over 500 ms', `All placed; longest stall ${ms(stall)}`, stall <= 500];
  }
  const refusal = worst(PAST, 'ms');
  return [
    placed('Files of 63 MiB in a 1 GiB heap', WITHIN),
    placed('The same, with millions of entries in one list or mapping', HUGE_COLLECTIONS),
    ['Files past a limit', 'Refused in under 2 s', `Slowest ${ms(refusal)}`, refusal < 2000],
  ];
}

export function details(trials) {
  const lines = trials.map((trial) => [
    trial.args.name,
    trial.args.name in PAST ? 'refused' : 'placed',
    ms(worstOf(trial, 'ms')),
    ms(worstOf(trial, 'stall')),
  ]);
  return table(['File', 'Result', 'Time', 'Longest stall'], lines);
}
