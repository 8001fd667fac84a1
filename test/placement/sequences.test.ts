import fc from 'fast-check';
import { findImages, placeServiceSync, placeWorkloadSync, resolveImages } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { stored, type StoredPlacement } from '../promises/stored.js';
import { digestOf, failed, frozen, thrown } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as kubernetes from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import * as swarm from '../support/swarm.js';

// Random lives of one workload: edited, given new images, rolled back, and redeployed in outages and with mistakes.
// The oracle is the tables below and the schedulers' rules in ../support. It uses none of the library.

/** For each platform, the nodes that run it. */
const RUNS_ON: Record<string, { swarm: string[]; kubernetes: string[] }> = {
  'linux/386': { swarm: ['i686'], kubernetes: ['386'] },
  'linux/arm64': { swarm: ['aarch64'], kubernetes: ['arm64'] },
  'linux/arm/v6': { swarm: ['armv6l', 'armv7l', 'armv8l'], kubernetes: ['arm'] },
  'linux/arm/v7': { swarm: ['armv7l', 'armv8l'], kubernetes: ['arm'] },
  'windows(10.0.17763.1)/amd64': { swarm: ['17763'], kubernetes: ['17763'] },
  'windows(10.0.26100.1)/amd64': { swarm: ['26100'], kubernetes: ['26100'] },
  'linux/amd64': { swarm: ['x86_64'], kubernetes: ['amd64'] },
};
const OPTIONAL_PLATFORMS = Object.keys(RUNS_ON).slice(0, -1);

/** The nodes that are neither amd64 nor arm64. Nothing restarts merely to reach them, unless a fleet names them. */
const UNCOMMON = ['i686', '386', 'armv6l', 'armv7l', 'armv8l', 'arm'];

/** What the user may exclude, and the nodes that this rules out. Every image has amd64, so some node always fits. */
const EXCLUSIONS = { arm64: ['aarch64', 'arm64'], arm: ['armv6l', 'armv7l', 'armv8l', 'arm'], 386: ['i686', '386'] };

const SWARM_NODES = [...swarm.SWARM_NODES, swarm.swarmNode('i586', 'linux', 'i586')];
const notIn = (name: string) => kubernetes.rule(kubernetes.ARCH, 'NotIn', name);

const swarmWith = (mode: object, ...released: string[]) => ({
  kind: 'swarm' as const,
  file: 'services.yaml',
  released,
  options: {},
  place: placeServiceSync as any,
  first: swarm.service('registry.example/web:1', undefined, mode),
  deploy: (spec: any) => spec,
  imageOf: swarm.imageOf,
  setImage: (spec: any, image: string) => swarm.edit(spec, (task) => (task.ContainerSpec.Image = image)),
  setVariable: (spec: any, value: string) => swarm.edit(spec, (task) => (task.ContainerSpec.Env = [`A=${value}`])),
  exclude: (spec: any, name: string) =>
    swarm.edit(spec, (task) => {
      (task.Placement ??= {}).Constraints = [...swarm.constraintsOf(spec), `node.platform.arch!=${name}`].sort();
    }),
  // The Engine stores an empty list as none.
  template: ({ TaskTemplate: task }: any) => ({ ...task, Placement: { Constraints: [], ...task.Placement } }),
  /** Swarm replaces every task for a change in this, and only some for a change in `Placement`. */
  replacing: ({ TaskTemplate: task }: any) => task.ContainerSpec,
  admitted: (spec: any) => swarm.admitted(spec, SWARM_NODES).filter((name) => !['unlabelled', '27000'].includes(name)),
});

const deploymentWith = (options: object, ...released: string[]) => ({
  kind: 'kubernetes' as const,
  file: 'workloads.yaml',
  released,
  options,
  place: placeWorkloadSync as any,
  first: kubernetes.deployment('registry.example/web:1'),
  deploy: (object: any) => ({ ...object, metadata: { ...object.metadata, uid: 'uid' } }),
  imageOf: (object: any) => kubernetes.imagesOf(object)[0],
  setImage: (spec: any, image: string) => kubernetes.edit(spec, ({ containers }) => (containers[0].image = image)),
  setVariable: (spec: any, value: string) =>
    kubernetes.edit(spec, ({ containers }) => (containers[0].env = [{ name: 'A', value }])),
  exclude: (spec: any, name: string) =>
    kubernetes.edit(spec, (pod) => {
      const { nodeAffinity } = kubernetes.requiring(kubernetes.term()).affinity;
      pod.affinity = { nodeAffinity: { ...nodeAffinity, ...pod.affinity?.nodeAffinity } };
      kubernetes.termsOf(pod)!.forEach((term) => term.matchExpressions.push(notIn(name)));
    }),
  template: (spec: any) => spec.spec.template,
  replacing: (spec: any) => spec.spec.template,
  admitted: (spec: any) => kubernetes.admitted(spec).filter((name) => name !== '27000'),
});

const SCHEDULERS = {
  'a replicated service': swarmWith({}, 'replicated', 'digest-only'),
  'a global service': swarmWith(swarm.GLOBAL, 'global, several architectures', 'fleet, one fits'),
  'a Deployment': deploymentWith({}, 'Deployment', 'fleet, one fits'),
  'a Deployment with tolerations and a preference': deploymentWith({ tolerate: true, prefer: ['arm64'] }),
};

/** Fleets, and the nodes that are their members. */
const FLEETS: [string[] | undefined, string[] | undefined][] = [
  [undefined, undefined],
  [
    ['linux/amd64', 'linux/arm64'],
    ['x86_64', 'amd64', 'aarch64', 'arm64'],
  ],
  [
    ['linux/amd64', 'linux/arm/v7', 'windows(ltsc2019)/amd64', 'windows(ltsc2025)/amd64'],
    ['x86_64', 'amd64', 'armv7l', 'arm', '17763', '26100'],
  ],
];

/** What is pushed. A sparse index lists arm64, but its manifest is missing. */
interface Content {
  platforms: string[];
  isSparse: boolean;
}

const keyOf = ({ platforms, isSparse }: Content) =>
  `c${OPTIONAL_PLATFORMS.map((one) => Number(platforms.includes(one))).join('')}:${isSparse}`;

/** What a real registry answers by default for each content, for a misspelt tag, and to a wrong password. */
async function askRegistry() {
  const login = { username: 'user', password: 'right' };
  const registry = await startRegistry({ images: {}, auth: login });
  const keys = Array.from({ length: 2 ** (OPTIONAL_PLATFORMS.length + 1) }, (_, bits) => {
    const platforms = [...OPTIONAL_PLATFORMS.filter((_, at) => bits & (2 << at)), 'linux/amd64'];
    const key = keyOf({ platforms, isSparse: Boolean(bits & 1) });
    const name = key.replace(':', '-');
    registry.push(
      `${name}:1`,
      platforms.map((platform) => ({ platform, absent: bits % 2 === 1 && platform === 'linux/arm64' })) as any,
    );
    return [key, `${registry.host}/${name}:1`];
  });
  const ask = (names: string[], password = login.password) =>
    resolveImages(names, { sources: [connect(registry, withLogins({ ...login, password })).client] });
  const found = await ask(keys.map(([, image]) => image));
  const mistakes = [await ask([`${keys[0][1]}typo`]), await ask([keys[0][1]], 'wrong')];
  return {
    answers: new Map(keys.map(([key, image]) => [key, found.get(image)])),
    mistakes: mistakes.flatMap((answers) => [...answers.values()]),
  };
}

let asked: ReturnType<typeof askRegistry> | undefined;

const content = fc.record({
  platforms: fc.subarray(OPTIONAL_PLATFORMS).map((some) => [...some, 'linux/amd64']),
  isSparse: fc.constantFrom(false, false, true),
});
const ACTIONS = ['image', 'retag', 'exclude', 'variable', 'push', 'push', 'again', 'outage', 'mistake', 'rollback'];
const step = fc.record({
  action: fc.constantFrom(...ACTIONS),
  afresh: fc.boolean(),
  content,
  name: fc.constantFrom(...(Object.keys(EXCLUSIONS) as (keyof typeof EXCLUSIONS)[])),
  fallback: fc.constantFrom(undefined, 'unconstrained', { platforms: ['linux/s390x', 'linux/amd64'] }),
  mistake: fc.nat(1),
});

describe.each(Object.entries(SCHEDULERS))('%s', (_, scheduler) => {
  const released = stored<StoredPlacement[]>(scheduler.file).flatMap(({ content: cases }) =>
    cases.filter(({ name }) => scheduler.released.includes(name)),
  );
  const life = fc.record({
    start: fc.constantFrom<'new' | 'never placed' | StoredPlacement>(
      'new',
      'never placed',
      'never placed',
      ...released,
    ),
    pin: fc.constantFrom(undefined, undefined, false, true, 'digest-only'),
    first: content,
    steps: fc.array(step, { minLength: 4, maxLength: 10 }),
  });

  test.each(FLEETS)('admits no unfit node, and changes only for a reason (fleet: %j)', async (fleet, members) => {
    const { answers, mistakes } = await (asked ??= askRegistry());
    const inFleet = (nodes: string[]) => nodes.filter((node) => members?.includes(node) ?? true);
    const same = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

    const property = fc.property(life, ({ start, first, steps, ...chosen }) => {
      const pin = typeof start === 'object' ? start.options.pin : chosen.pin;
      const [tags, contents] = [new Map<string, string>(), new Map<string, Content>()];
      const push = (image: string, pushed: Content, digest = digestOf(String(contents.size))) => {
        tags.set(image, digest);
        contents.set(digest, pushed);
      };
      const digestFor = (image: string) => image.split('@')[1] ?? tags.get(image);
      const resolve = (image: string) => ({
        ...answers.get(keyOf(contents.get(digestFor(image))!)),
        digest: digestFor(image),
      });
      function place(spec: any, more: any, lookUp: (image: string) => unknown = resolve) {
        const options = { pin, fleet, ...scheduler.options, ...more };
        const images = new Map(findImages(spec, options).map((image) => [image, lookUp(image)]));
        return scheduler.place(frozen(spec), { images, ...options });
      }

      // `wish` is the spec as the user keeps it, and `live` as the cluster does.
      let wish = { spec: typeof start === 'object' ? start.input : scheduler.first, excluded: [] as string[] };
      const image = () => scheduler.imageOf(wish.spec);
      if (typeof start === 'object')
        push(image(), { ...start.images[image()], isSparse: false }, start.images[image()].digest);
      else push(image(), first);
      let live = scheduler.deploy(
        typeof start === 'object' ? start.placed : start === 'new' ? place(wish.spec, {}).spec : wish.spec,
      );
      let before = { wish, live };

      for (const [at, { action, afresh, content: pushed, name, fallback, mistake }] of steps.entries()) {
        if (action === 'outage') {
          const during = place(afresh ? wish.spec : live, { previous: live, fallback }, () => failed('UNREACHABLE'));
          expect([scheduler.template(during.spec), during.restarts]).toEqual([scheduler.template(live), false]);
          continue;
        }
        if (action === 'mistake') {
          const attempt = () => place(wish.spec, { previous: live, fallback }, () => mistakes[mistake]);
          expect(thrown(attempt).code).toBe(['NOT_FOUND', 'DENIED'][mistake]);
          continue;
        }

        const current = { wish, live };
        let edited = live;
        const edit = (change: (spec: any) => any, excluded = wish.excluded) =>
          ([wish, edited] = [{ spec: change(wish.spec), excluded }, change(live)]);
        if (action === 'rollback') ({ wish, live: edited } = before);
        if (action === 'variable') edit((spec) => scheduler.setVariable(spec, String(at)));
        if (action === 'exclude' && !wish.excluded.includes(name))
          edit((spec) => scheduler.exclude(spec, name), [...wish.excluded, name]);
        if (action === 'image' || action === 'retag') {
          const [, digest] = /:[^@]+(@.*)/.exec(scheduler.imageOf(live)) ?? [];
          edit((spec) => scheduler.setImage(spec, image().replace(/:\w+$/, `:v${at}`)));
          // The user edits the tag alone, and leaves our pin beside it.
          if (action === 'retag' && digest) edited = scheduler.setImage(live, image() + digest);
        }
        if (['image', 'retag', 'push'].includes(action)) push(image(), pushed);
        const repin = action === 'push' && !afresh;
        const placed =
          afresh && action !== 'rollback'
            ? place(wish.spec, { previous: live })
            : place(edited, { previous: live, repin });
        [before, live] = [current, scheduler.deploy(placed.spec)];

        const running = digestFor(scheduler.imageOf(live));
        if (action === 'rollback' && scheduler.imageOf(edited).includes('@'))
          expect(scheduler.imageOf(live)).toBe(scheduler.imageOf(edited));
        if (['image', 'retag', 'push'].includes(action)) expect(running).toBe(tags.get(image()));

        const { platforms, isSparse } = contents.get(running)!;
        const ruledOut = wish.excluded.flatMap((one) => EXCLUSIONS[one as keyof typeof EXCLUSIONS]);
        const fit = platforms
          .filter((platform) => !isSparse || platform !== 'linux/arm64')
          .flatMap((platform) => RUNS_ON[platform][scheduler.kind])
          .filter((node) => !ruledOut.includes(node));
        const matters = (node: string) => fleet !== undefined || !UNCOMMON.includes(node);
        const [was, is] = [current.live, live].map((spec) => inFleet(scheduler.admitted(spec)));
        expect(is.filter((node) => !fit.includes(node))).toEqual([]);
        expect(inFleet(fit).filter((node) => matters(node) && !is.includes(node))).toEqual([]);

        const [oldImage, newImage] = [current.live, live].map(scheduler.imageOf);
        const isNewImage = digestFor(oldImage) !== running || (oldImage !== newImage && (pin !== undefined || repin));
        const nodesChange =
          was.some((node) => !is.includes(node)) || is.some((node) => matters(node) && !was.includes(node));
        // A first toleration or preference is asked for. A service's first `Platforms` rule out the nodes beyond the fleet.
        const isSteered =
          ('prefer' in scheduler.options || (fleet && scheduler.kind === 'swarm')) &&
          !JSON.stringify(current.live).includes('record');
        if (!isNewImage && edited === current.live && !nodesChange && !isSteered)
          expect(scheduler.template(live)).toEqual(scheduler.template(current.live));

        const isReplaced = !same(scheduler.replacing(live), scheduler.replacing(current.live));
        if (isReplaced || scheduler.kind === 'kubernetes' || (same(was, is) && edited === current.live))
          expect(placed.restarts).toBe(isReplaced);

        // A service that needed no change has no record, so only `previous` shows that it runs.
        const again = place(live, JSON.stringify(live).includes('record') ? {} : { previous: live });
        expect([again.changed, again.restarts ?? false]).toEqual([false, false]);
      }
    });
    fc.assert(property, { seed: 5, numRuns: 200 });
  });
});
