import fc from 'fast-check';
import { audit, type AuditItem, placeService } from 'image-placement';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { fromRoot, run, until } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import * as services from '../support/services.js';
import { nodeName, startSwarm, type Swarm, type SwarmNode } from '../support/swarm.js';

const SPECS_BY_EACH_MAKER = 28;

/** Each node's machine, and the platforms that it runs. This oracle shares no code with the SDK. */
const NODES = {
  x86_64: ['linux/amd64'],
  aarch64: ['linux/arm64'],
  armv7l: ['linux/arm/v7', 'linux/arm/v6'],
  armv6l: ['linux/arm/v6'],
  i586: ['linux/386'],
  s390x: ['linux/s390x'],
  win: ['windows/amd64'],
};
// Docker's client writes no Platforms for a single OCI manifest, and a wildcard for 32-bit ARM.
const IMAGES = [
  'linux/amd64',
  'linux/arm64',
  ['linux/amd64'],
  ['linux/amd64', 'linux/arm64'],
  ['linux/amd64', 'linux/arm/v7'],
  ['linux/arm64', 'linux/arm/v6'],
  ['linux/amd64', 'linux/arm64', 'windows/amd64'],
];
const CONSTRAINTS = [
  ...['node.platform.os==linux', 'node.platform.arch!=aarch64', 'node.platform.arch!=amd64', 'node.role==worker'],
  ...['node.labels.zone==edge', 'node.labels.zone!=edge', 'node.hostname!=s390x'],
];

let swarm: Swarm;
let registry: Registry;
let nodes: SwarmNode[];
const platformsOf = new Map<string, string[]>();

beforeAll(async () => {
  const standIns = Object.keys(NODES)
    .slice(1)
    .map((name) =>
      name === 'win' ? { name, os: 'windows', architecture: 'x86_64' } : { name, os: 'linux', architecture: name },
    );
  [swarm, registry] = await Promise.all([startSwarm({ workers: [], standIns }), startRegistry()]);
  for (const name of ['aarch64', 'armv7l', 'x86_64']) await swarm.updateNode(name, { Labels: { zone: 'edge' } });
  nodes = await swarm.nodes();
  for (const [at, platforms] of IMAGES.entries()) {
    platformsOf.set((await pushImage(registry, `app:${at}`, platforms)).name, [platforms].flat());
  }
});
afterAll(() => Promise.all([swarm.stop(), registry.stop()]));

interface Case {
  name: string;
  image: string;
  /** The image that it had before, where its maker can leave that one's placement behind. */
  older: string;
  mode: 'replicated' | 'global';
  constraints: string[];
  /** It is audited as `docker service inspect` prints it, with no tasks. */
  isInspected: boolean;
}

const specOf = ({ name, image, mode, constraints }: Case) => ({
  ...services.serviceSpec(image, { mode, replicas: nodes.length, placement: { Constraints: constraints } }),
  Name: name,
});
const inTurn = async (cases: Case[], make: (one: Case) => Promise<unknown>) => {
  for (const one of cases) await make(one);
};

const MAKERS: Record<string, (cases: Case[]) => Promise<unknown>> = {
  'the raw API': (cases) => inTurn(cases, (one) => swarm.docker.createService({}, specOf(one))),
  'the Docker CLI': (cases) =>
    inTurn(cases, ({ name, image, mode, constraints }) =>
      swarm.manager.cli([
        ...['service', 'create', '--detach', `--name=${name}`, `--mode=${mode}`, '--restart-condition=none'],
        ...['--update-parallelism=0', '--update-failure-action=continue'],
        ...(mode === 'global' ? [] : [`--replicas=${nodes.length}`, '--replicas-max-per-node=1']),
        ...constraints.map((constraint) => `--constraint=${constraint}`),
        image,
      ]),
    ),
  'docker stack deploy'(cases) {
    const entries = cases.map(({ name, image, mode, constraints }) => {
      const deploy = {
        mode,
        ...(mode === 'replicated' && { replicas: nodes.length }),
        placement: { constraints, ...(mode === 'replicated' && { max_replicas_per_node: 1 }) },
        restart_policy: { condition: 'none' },
        update_config: { parallelism: 0, failure_action: 'continue' },
      };
      return [name.replace('s_', ''), { image, deploy }];
    });
    const file = { version: '3.8', services: Object.fromEntries(entries) };
    return swarm.manager.cli(['stack', 'deploy', '-c', '-', 's'], { input: JSON.stringify(file) });
  },
  // The image is then changed by a tool that does not place.
  us: (cases) =>
    inTurn(cases, async (one) => {
      const { spec } = await placeService(specOf({ ...one, image: one.older }), { pin: false }).catch((error) =>
        error.code === 'NO_COMMON_PLATFORM' ? { spec: specOf(one) } : Promise.reject(error),
      );
      spec.TaskTemplate.ContainerSpec!.Image = one.image;
      await swarm.docker.createService({}, spec);
    }),
};

const canRun = (node: string, { image }: Case) => NODES[node].some((one) => platformsOf.get(image)!.includes(one));
const nodeOf = ({ NodeID }: services.Task) => nodeName(nodes.find(({ ID }) => ID === NodeID)!);
const isWanted = ({ NodeID, DesiredState }: services.Task) => NodeID !== undefined && DesiredState === 'running';

async function auditLive(isInspected = false) {
  const listed = await swarm.docker.listServices();
  const input = isInspected
    ? JSON.parse(await swarm.manager.cli(['service', 'inspect', ...listed.map(({ ID }) => ID)]))
    : [...listed, ...(await swarm.docker.listTasks())];
  const { items } = await audit(input, { nodes });
  return new Map(items.map((item) => [item.name, item]));
}

/** Applies the fix, and says whether a task on a fit node was replaced. */
async function applyFix(one: Case, { fix }: AuditItem) {
  const before = (await services.listTasks(swarm, one.name)).filter(isWanted);
  const working = before.filter((task) => canRun(nodeOf(task), one) && task.Status.State !== 'pending');
  await services.updateService(swarm, fix!.spec as services.ContainerService);
  const left = async (tasks: services.Task[]) => {
    const now = (await services.listTasks(swarm, one.name)).filter(isWanted);
    return tasks.filter(({ ID }) => now.some((task) => task.ID === ID)).length;
  };
  await until(
    `${one.name} to leave its wrong nodes`,
    async () => (await left(before.filter((task) => !canRun(nodeOf(task), one)))) === 0,
  );
  if (fix!.restarts)
    await until(`${one.name} to restart`, async () => (await left(working)) < working.length, 10_000).catch(() => {});
  return { working: working.length, isReplaced: async () => (await left(working)) < working.length };
}

const seen = { wrong: 0, restarts: 0, quiet: 0 };

test.each(Object.keys(MAKERS).map((maker, at) => [maker, at] as const))(
  'services made by %s: the wrong nodes are the real ones, and each fix does what it says',
  { timeout: 600_000 },
  async (maker, seed) => {
    const image = fc.constantFrom(...platformsOf.keys());
    const arbitrary = fc.record({
      image,
      older: image,
      mode: fc.constantFrom('replicated' as const, 'global' as const),
      constraints: fc.shuffledSubarray(CONSTRAINTS, { maxLength: 2 }),
      isInspected: fc.constantFrom(false, false, true),
    });
    const cases = fc
      .sample(fc.noBias(arbitrary), { seed, numRuns: SPECS_BY_EACH_MAKER })
      .map((one, at) => ({ ...one, name: `s_${seed}-${at}` }));
    await MAKERS[maker](cases);
    const real = await Promise.all(cases.map(({ name }) => services.scheduling(swarm, name)));
    await until('the manager to start or refuse its tasks', async () => {
      const own = (await swarm.docker.listTasks({ filters: { node: ['x86_64'] } })) as services.Task[];
      return own.every(({ Status }) => ['running', 'rejected', 'pending'].includes(Status.State));
    });

    const [listed, inspected] = [await auditLive(), await auditLive(true)];
    const itemOf = ({ name, isInspected }: Case) => (isInspected ? inspected : listed).get(name)!;
    for (const [at, one] of cases.entries()) {
      const { wrongNodes, status, fix } = itemOf(one);
      const expected = real[at].admitted.filter((node) => !canRun(node, one));
      expect.soft(wrongNodes.toSorted(), JSON.stringify(one)).toEqual(expected);
      expect
        .soft(status === 'unschedulable', JSON.stringify(one))
        .toBe(
          !real[at].admitted.some((node) => canRun(node, one)) &&
            !(one.mode === 'global' && real[at].admitted.length + real[at].stuck.length === 0),
        );
      // Swarm ignores `!=amd64`, but placing takes it at its word, and that may leave no node.
      const isContradiction = one.constraints.includes('node.platform.arch!=amd64') && canRun('x86_64', one);
      if (status === 'at-risk' && !isContradiction) expect.soft(fix, JSON.stringify(one)).toBeDefined();
      seen.wrong += Number(expected.length > 0);
    }

    const fixed = cases.filter((one) => itemOf(one).fix);
    const outcomes = await Promise.all(fixed.map((one) => applyFix(one, itemOf(one))));
    for (const mode of ['replicated', 'global'] as const) await services.waitForOrchestrator(swarm, mode);
    const again = await auditLive();
    for (const [at, one] of fixed.entries()) {
      const { restarts } = itemOf(one).fix!;
      expect
        .soft(again.get(one.name), JSON.stringify(one))
        .toMatchObject({ status: 'ok', wrongNodes: [], reasons: [] });
      if (outcomes[at].working === 0) continue;
      expect.soft(await outcomes[at].isReplaced(), JSON.stringify(one)).toBe(restarts);
      seen[restarts ? 'restarts' : 'quiet'] += 1;
    }
    await services.removeServices(swarm);
  },
);

test('the cases above had many of each outcome', () => {
  expect(seen.wrong).toBeGreaterThan(40);
  expect(Math.min(seen.restarts, seen.quiet)).toBeGreaterThan(10);
});

test('the command reads what `docker inspect` prints', async () => {
  const [image] = platformsOf.keys();
  await swarm.docker.createService({}, { ...services.serviceSpec(image, { replicas: 0 }), Name: 'web' });
  const script = 'docker inspect $(docker node ls -q) $(docker service ls -q) | node "$0" audit -; echo "exit $?"';
  const output = await run('bash', ['-c', script, fromRoot('dist/cli/main.js')], {
    env: { DOCKER_HOST: swarm.manager.host },
  });
  expect(output).toMatch(/not on linux\/arm64.*at risk +service web\n.*1 workload: 1 at risk\nexit 1\n$/s);
});
