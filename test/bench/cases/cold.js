import { spawnSync } from 'node:child_process';
import { medianOf, ms, number, ratio, table, worstOf } from '../report.js';
import { checkAnswers, IMAGES, nameOf, ORDERS, times } from '../workload.js';

// For each server, the concurrencies to try. `undefined` is the default.
const CLIENTS = {
  sdk: { title: 'image-placement', http2: [undefined], http1: [undefined] },
  // The peers check nothing, so this is the same work as theirs.
  unchecked: {
    title: 'image-placement, `verify: false`',
    module: 'sdk',
    verify: false,
    http2: [undefined],
    http1: [undefined],
  },
  oci: { title: 'oci-registry-client', isPeer: true, http2: [32, 64, 100], http1: [32, 64, 100] },
  snyk: { title: '@snyk/docker-registry-v2-client', isPeer: true, http2: [32, 64, 100], http1: [32, 64, 100] },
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
    const own = about.version ? { title: `${client} ${programVersion(client)}`, maxRounds: 2 } : { title: about.title };
    return Object.keys(SERVERS).flatMap((server) =>
      (about[server] ?? []).flatMap((concurrency) =>
        ORDERS.map((order) => ({ ...own, args: { client, concurrency, server, order, host: hosts[server] } })),
      ),
    );
  });
}

export async function measure({ client, concurrency, order, host }, counts) {
  const resolveAll = CLIENTS[client].version
    ? (await import('../clients/programs.js'))[client]
    : (await import(`../clients/${CLIENTS[client].module ?? client}.js`)).resolveAll;
  const names = times(IMAGES, (number) => nameOf(number, order));
  const start = performance.now();
  const answers = await resolveAll(host, names, concurrency, CLIENTS[client].verify);
  const elapsed = performance.now() - start;
  checkAnswers(answers, IMAGES);
  return { ms: elapsed, ...(await counts()) };
}

function fastest(trials, server, order, matches) {
  const [best] = trials
    .filter(({ args }) => args.server === server && args.order === order && matches(args))
    .sort((a, b) => medianOf(a) - medianOf(b));
  return best;
}

const isPeer = ({ client }) => CLIENTS[client].isPeer;
const is = (name) => (args) => args.client === name;

/** How many times as long the fastest peer takes as our client, in the order of tags that is worse for us. */
function compare(trials, server, client) {
  const all = ORDERS.map((order) => {
    const [a, b] = [isPeer, is(client)].map((who) => medianOf(fastest(trials, server, order, who)));
    return { order, a, b, times: a / b };
  });
  return all.sort((one, other) => one.times - other.times)[0];
}

export function rows(trials) {
  function againstPeer(server, client, target, isMet) {
    const { order, a, b, times } = compare(trials, server, client);
    const name = `Cold, ${SERVERS[server]}, ${client === 'sdk' ? 'default options' : '`verify: false`'}`;
    return [name, target, `${ratio(times)} as fast: ${ms(b)} against ${ms(a)}, tags ${order}`, isMet(times)];
  }
  const requests = (matches) => trials.filter(({ args }) => matches(args)).map((t) => worstOf(t, 'requests') / IMAGES);
  const [checked, ours] = ['sdk', 'unchecked'].map((client) => Math.max(...requests(is(client))));
  const theirs = Math.min(...requests(isPeer));
  return [
    againstPeer('http2', 'sdk', 'At least 1.3x as fast as the fastest peer, which checks nothing', (x) => x >= 1.3),
    againstPeer('http2', 'unchecked', 'At least 2x as fast as the fastest peer', (x) => x >= 2),
    againstPeer('http1', 'unchecked', 'Faster than the fastest peer', (x) => x > 1),
    [
      'Requests an image, cold, `verify: false`',
      'At most 1.81',
      `${number(ours, 2)}; by default ${number(checked, 2)}; best peer ${number(theirs, 2)}`,
      ours <= 1.81,
    ],
  ];
}

export function details(trials) {
  const clients = Object.keys(CLIENTS).map(is);
  const shown = Object.keys(SERVERS).flatMap((server) =>
    clients.flatMap((who) => ORDERS.flatMap((order) => fastest(trials, server, order, who) ?? [])),
  );
  const lines = shown.map((trial) => {
    const all = trial.samples.map((sample) => sample.ms);
    return [
      trial.title,
      SERVERS[trial.args.server],
      trial.args.order,
      String(trial.args.concurrency ?? 'default'),
      ms(medianOf(trial)),
      `${number(Math.min(...all))} to ${number(Math.max(...all))}`,
      number(medianOf(trial, 'requests') / IMAGES, 2),
      number(medianOf(trial, 'connections')),
    ];
  });
  return table(
    ['Client', 'Server', 'Tags', 'Concurrency', 'Median', 'Range', 'Requests an image', 'Connections'],
    lines,
  );
}
