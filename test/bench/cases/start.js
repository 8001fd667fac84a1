import { match } from 'node:assert';
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

import { median, medianOf, ms, ratio } from '../report.js';
import { times } from '../workload.js';

const COMMAND = fileURLToPath(new URL('../../../dist/cli/main.js', import.meta.url));

export function trials() {
  return [{ args: {} }];
}

function timeOf(args, expected) {
  // With this variable, Node.js reads its certificates at the start, which would flatter the ratio.
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: undefined };
  const start = performance.now();
  const output = execFileSync(process.execPath, args, { env, encoding: 'utf8' });
  const elapsed = performance.now() - start;
  match(output, expected);
  return elapsed;
}

export function measure() {
  const pairs = times(10, () => [timeOf([COMMAND, '--version'], /^\d+\.\d+\.\d+\n$/), timeOf(['-e', '0'], /^$/)]);
  return { ms: median(pairs.map(([ours]) => ours)), bare: median(pairs.map(([, bare]) => bare)) };
}

export function rows([trial]) {
  const [ours, bare] = [medianOf(trial), medianOf(trial, 'bare')];
  return [
    [
      '`image-placement --version`',
      'Under 1.7x the time of `node -e 0`',
      `${ratio(ours / bare)}: ${ms(ours)} against ${ms(bare)}`,
      ours / bare < 1.7,
    ],
  ];
}
