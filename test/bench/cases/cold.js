import { spawnSync } from 'node:child_process';
import { medianOf, ms, number, ratio, table, worstOf } from '../report.js';
import { checkAnswers, IMAGES } from '../workload.js';

// For each server, the concurrencies to try. `undefined` is the default.
const CLIENTS = {
  sdk: { title: 'image-placement', http2: [undefined, 128, 200], http1: [undefined, 32] },
  'native-signals': { title: 'The same with native signals', http2: [200] },
  floor: { title: 'Bare undici (the floor)', http2: [128, 200] },
  oci: { title: 'oci-registry-client', isPeer: true, http2: [16, 32, 64], http1: [32, 64] },
  snyk: { title: '@snyk/docker-registry-v2-client', isPeer: true, http2: [16, 32, 64], http1: [32, 64] },
  crane: { title: 'crane', isPeer: true, version: 'version', http2: [16, 32] },
  skopeo: { title: 'skopeo', isPeer: true, version: '--version', http2: [16, 32] },
};
const SERVERS = { http2: 'HTTP/2', http1: 'HTTP/1.1' };

function programVersion(program) {
  const { stdout, status } = spawnSync(program, [CLIENTS[program].version], { encoding: 'utf8' });
  if (status === 0) return /\d+\.\d+\.\d+/.exec(stdout)?.[0] ?? stdout.trim();
  console.error(`The case "cold" needs ${program}. Put it on PATH, or run: bash test/real/install.sh`);
  process.exit(1);
}

export function trials({ hosts }) {
  return Object.entries(CLIENTS).flatMap(([client, about]) => {
    const own = about.version ? { title: `${client} ${programVersion(client)}`, maxRounds: 3 } : { title: about.title };
    return Object.keys(SERVERS).flatMap((server) =>
      (about[server] ?? []).map((concurrency) => ({
        ...own,
        server,
        args: { client, concurrency, host: hosts[server] },
      })),
    );
  });
}

export async function measure({ client, concurrency, host }, counts) {
  const resolveAll = CLIENTS[client].version
    ? (await import('../clients/programs.js'))[client]
    : (await import(`../clients/${client}.js`)).resolveAll;
  const start = performance.now();
  const answers = await resolveAll(host, IMAGES, concurrency);
  const elapsed = performance.now() - start;
  checkAnswers(answers, IMAGES);
  return { ms: elapsed, ...(await counts()) };
}

function fastest(trials, server, matches) {
  const [best] = trials
    .filter((trial) => trial.server === server && matches(trial.args))
    .sort((a, b) => medianOf(a) - medianOf(b));
  return best;
}

const isPeer = ({ client }) => CLIENTS[client].isPeer;
const isDefault = ({ client, concurrency }) => client === 'sdk' && concurrency === undefined;
const is = (name) => (args) => args.client === name;

export function rows(trials) {
  const time = (server, matches) => medianOf(fastest(trials, server, matches));
  const [standard, best, floor, peer] = [isDefault, is('sdk'), is('floor'), isPeer].map((who) => time('http2', who));
  const [standard1, peer1] = [isDefault, isPeer].map((who) => time('http1', who));
  const requests = (matches) => trials.filter(({ args }) => matches(args)).map((t) => worstOf(t, 'requests') / IMAGES);
  const [ours, theirs] = [Math.max(...requests(is('sdk'))), Math.min(...requests(isPeer))];
  return [
    [
      'Cold, HTTP/2, default options',
      'At least 1.5x as fast as the fastest peer',
      `${ratio(peer / standard)}: ${ms(standard)} against ${ms(peer)}`,
      peer / standard >= 1.5,
    ],
    [
      'Cold, HTTP/2, best concurrency',
      'Within 1.2x of the floor',
      `${ratio(best / floor)}: ${ms(best)} against ${ms(floor)}; ${ratio(peer / best)} as fast as that peer`,
      best / floor <= 1.2,
    ],
    [
      'Cold, HTTP/1.1, default options',
      'No slower than the fastest peer',
      `${ratio(peer1 / standard1)} as fast: ${ms(standard1)} against ${ms(peer1)}`,
      standard1 <= peer1,
    ],
    ['Requests an image, cold', 'At most 1.85', `${number(ours, 2)}; best peer ${number(theirs, 2)}`, ours <= 1.85],
  ];
}

export function details(trials) {
  const shown = Object.keys(SERVERS).flatMap((server) =>
    [isDefault, ...Object.keys(CLIENTS).map(is)].flatMap((who) => fastest(trials, server, who) ?? []),
  );
  const lines = [...new Set(shown)].map((trial) => {
    const all = trial.samples.map((sample) => sample.ms);
    return [
      trial.title,
      SERVERS[trial.server],
      String(trial.args.concurrency ?? 'default'),
      ms(medianOf(trial)),
      `${number(Math.min(...all))} to ${number(Math.max(...all))}`,
      number(medianOf(trial, 'requests') / IMAGES, 2),
      number(medianOf(trial, 'connections')),
    ];
  });
  return table(['Client', 'Server', 'Concurrency', 'Median', 'Range', 'Requests an image', 'Connections'], lines);
}
