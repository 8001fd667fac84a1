// A case is a module in cases/ with:
//   trials(lab)            what to measure: a list of { args, maxRounds? }
//   measure(args, counts)  takes one sample in a fresh process, and throws on a wrong answer
//   rows(trials)           judges the samples: a list of [case, target, measured, met]
//   details(trials)        optionally, a table of its own
import { cpus, release, totalmem, type } from 'node:os';
import { parseArgs } from 'node:util';
import { startLab } from './lab.js';
import { table } from './report.js';
import { IMAGES } from './workload.js';

const CASES = [
  'cold',
  'distant',
  'warm',
  'throttle',
  'scale',
  'files',
  'growth',
  'import',
  'start',
  'archive',
  'verify',
  'nodes',
  'audit',
  'cluster',
  'webhook',
];

const { values, positionals } = parseArgs({
  options: { rounds: { type: 'string', default: '5' } },
  allowPositionals: true,
});
const rounds = Number(values.rounds);
if (!Number.isInteger(rounds) || rounds < 1 || positionals.some((name) => !CASES.includes(name))) {
  console.error(`Usage: npm run bench -- [--rounds N] [${CASES.join(' | ')}]...`);
  process.exit(2);
}
// Leave through the exit handlers, which remove the scratch folder.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const cases = [];
for (const name of CASES.filter((name) => positionals.length === 0 || positionals.includes(name))) {
  const url = new URL(`cases/${name}.js`, import.meta.url).href;
  cases.push({ url, module: await import(url) });
}
const lab = await startLab(Math.max(...cases.map(({ module }) => module.imageCount ?? IMAGES)));
for (const each of cases) {
  each.trials = (await each.module.trials(lab)).map((trial) => ({ ...trial, url: each.url, samples: [] }));
}

// Each round takes one sample of everything, in alternating order, so that a slow minute costs all clients alike.
const trials = cases.flatMap((each) => each.trials);
for (let round = 1; round <= rounds; round += 1) {
  console.error(`Round ${round} of ${rounds}`);
  for (const { url, args, samples, maxRounds = rounds } of round % 2 ? trials : trials.toReversed()) {
    if (round <= maxRounds) samples.push(await lab.sample(url, args));
  }
}
lab.close();

const rows = cases.flatMap(({ module, trials }) => module.rows(trials));
const verdicts = rows.map(([name, target, measured, met]) => [name, target, measured, met ? 'met' : '**missed**']);
const machine = `${cpus().length} x ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ${type()} ${release()}`;
console.log(
  [
    `${machine}, Node.js ${process.versions.node}. Rounds: ${rounds}.`,
    table(['Case', 'Target', 'Measured', 'Result'], verdicts),
    ...cases.flatMap(({ module, trials }) => module.details?.(trials) ?? []),
  ].join('\n\n'),
);
