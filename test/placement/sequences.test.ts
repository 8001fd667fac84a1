import fc from 'fast-check';
import { findImages, placeServiceSync, placeWorkloadSync } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { answer, digestOf, failed, frozen } from '../support/answers.js';
import * as kubernetes from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';

// Random lives of one service: created, edited, given new images, rolled back, and redeployed during outages.

/** For each platform, the nodes that run it. Written by hand. */
const RUNS_ON: Record<string, { swarm: string[]; kubernetes: string[] }> = {
  'linux/386': { swarm: ['i686'], kubernetes: ['386'] },
  'linux/arm64': { swarm: ['aarch64'], kubernetes: ['arm64'] },
  'linux/arm/v6': { swarm: ['armv6l', 'armv7l', 'armv8l'], kubernetes: ['arm'] },
  'linux/arm/v7': { swarm: ['armv7l', 'armv8l'], kubernetes: ['arm'] },
  'linux/amd64': { swarm: ['x86_64'], kubernetes: ['amd64'] },
  'windows(10.0.17763.1)/amd64': { swarm: ['17763'], kubernetes: ['17763'] },
  'windows(10.0.26100.1)/amd64': { swarm: ['26100'], kubernetes: ['26100'] },
};

/** What the user may exclude, and the nodes that this rules out. Every image has amd64, so some node always fits. */
const EXCLUSIONS = {
  arm64: ['aarch64', 'arm64'],
  arm: ['armv6l', 'armv7l', 'armv8l', 'arm'],
  386: ['i686', '386'],
};

interface Wish {
  tag: string;
  excluded: (keyof typeof EXCLUSIONS)[];
}

const swarmWith = (mode: object) => ({
  kind: 'swarm' as const,
  place: placeServiceSync as any,
  build: ({ tag, excluded }: Wish) =>
    swarm.service(`app:${tag}`, { Constraints: excluded.map((name) => `node.platform.arch!=${name}`) }, mode),
  setImage: (spec: any, image: string) => swarm.edit(spec, (task) => (task.ContainerSpec.Image = image)),
  exclude: (spec: any, name: string) =>
    swarm.edit(
      spec,
      (task) =>
        ((task.Placement ??= {}).Constraints = [...swarm.constraintsOf(spec), `node.platform.arch!=${name}`].sort()),
    ),
  // The Engine stores an empty list as none.
  template: ({ TaskTemplate: task }: any) => ({ ...task, Placement: { Constraints: [], ...task.Placement } }),
  admitted: (spec: any) => swarm.admitted(spec).filter((name) => !['unlabelled', '27000'].includes(name)),
});

const notIn = (name: string) => kubernetes.rule(kubernetes.ARCH, 'NotIn', name);

const deploymentWith = (more: object) => ({
  kind: 'kubernetes' as const,
  place: (spec: any, options: any) => placeWorkloadSync<any>(spec, { ...more, ...options }),
  build: ({ tag, excluded }: Wish) =>
    kubernetes.deployment(
      `app:${tag}`,
      excluded.length > 0 ? kubernetes.requiring(kubernetes.term(...excluded.map(String).map(notIn))) : {},
    ),
  setImage: (spec: any, image: string) => kubernetes.edit(spec, ({ containers }) => (containers[0].image = image)),
  exclude: (spec: any, name: string) =>
    kubernetes.edit(spec, (pod) => {
      // With a fleet, the pod may have no term yet.
      const { nodeAffinity } = kubernetes.requiring(kubernetes.term()).affinity;
      pod.affinity = { nodeAffinity: { ...nodeAffinity, ...pod.affinity?.nodeAffinity } };
      kubernetes.termsOf(pod)!.forEach((term) => term.matchExpressions.push(notIn(name)));
    }),
  template: (spec: any) => spec.spec.template,
  admitted: (spec: any) => kubernetes.admitted(spec).filter((name) => name !== '27000'),
});

const SCHEDULERS = {
  'a replicated service': swarmWith({}),
  'a global service': swarmWith(swarm.GLOBAL),
  'a Deployment': deploymentWith({}),
  'a Deployment with tolerations and a preference': deploymentWith({ tolerate: true, prefer: ['arm64'] }),
};

const platforms = fc.shuffledSubarray(Object.keys(RUNS_ON)).map((some) => [...new Set([...some, 'linux/amd64'])]);
const step = fc.record({
  action: fc.constantFrom('image', 'image', 'exclude', 'push', 'outage', 'outage', 'rollback'),
  afresh: fc.boolean(),
  platforms,
  name: fc.constantFrom(...(Object.keys(EXCLUSIONS) as Wish['excluded'])),
  fallback: fc.constantFrom(undefined, 'unconstrained', { platforms: ['linux/s390x', 'linux/amd64'] }),
});
const life = fc.tuple(
  fc.constantFrom(false, true, 'digest-only'),
  platforms,
  fc.array(step, { minLength: 4, maxLength: 10 }),
);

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

describe.each(Object.entries(SCHEDULERS))('%s', (_, scheduler) => {
  test.each(FLEETS)(
    'is always on the right nodes, stable, and untouched by an outage (fleet: %j)',
    (fleet, members) => {
      const inFleet = (nodes: string[]) => new Set(nodes.filter((node) => members?.includes(node) ?? true));
      const property = fc.property(life, ([pin, first, steps]) => {
        const tags = new Map<string, string>();
        const byDigest = new Map<string, string[]>();
        const push = (tag: string, list: string[]) => {
          tags.set(tag, digestOf(String(byDigest.size)));
          byDigest.set(tags.get(tag)!, list);
        };
        const digestFor = (image: string) => image.split('@')[1] ?? tags.get(image.split(':')[1]);
        const resolve = (image: string) => answer(byDigest.get(digestFor(image))!, { digest: digestFor(image) });
        const place = (spec: any, options: any, lookUp: (image: string) => unknown = resolve) => {
          const images = new Map(findImages(spec, options).map((image) => [image, lookUp(image)]));
          return scheduler.place(frozen(spec), {
            pin,
            fleet,
            windows: { buildLabel: 'windows-build' },
            images,
            ...options,
          });
        };

        push('0', first);
        let wish: Wish = { tag: '0', excluded: [] };
        let live = place(scheduler.build(wish), {}).spec;
        let before = { wish, live };
        for (const [at, { action, afresh, name, fallback, platforms: list }] of steps.entries()) {
          if (action === 'outage') {
            const input = afresh ? scheduler.build(wish) : live;
            const during = place(input, { previous: live, fallback }, () => failed('UNREACHABLE')).spec;
            expect(scheduler.admitted(during)).toEqual(scheduler.admitted(live));
            expect(scheduler.template(during)).toEqual(scheduler.template(live));
            continue;
          }
          const current = { wish, live };
          let edited = live;
          if (action === 'rollback') ({ wish, live: edited } = before);
          if (action === 'image') wish = { ...wish, tag: String(at + 1) };
          if (action === 'image' || action === 'push') push(wish.tag, list);
          if (action === 'image') edited = scheduler.setImage(live, `app:${wish.tag}`);
          if (action === 'exclude' && !wish.excluded.includes(name)) {
            wish = { ...wish, excluded: [...wish.excluded, name] };
            edited = scheduler.exclude(live, name);
          }
          const isAfresh = afresh && action !== 'rollback';
          live = place(
            isAfresh ? scheduler.build(wish) : edited,
            isAfresh ? { previous: live } : { repin: action === 'push' },
          ).spec;
          before = current;

          const [image] = findImages(live);
          if (action === 'rollback') expect(image).toBe(findImages(edited)[0]);
          if (action === 'push' || action === 'image') expect(digestFor(image)).toBe(tags.get(wish.tag));
          const ruledOut = wish.excluded.flatMap((one) => EXCLUSIONS[one]);
          const able = byDigest.get(digestFor(image))!.flatMap((platform) => RUNS_ON[platform][scheduler.kind]);
          expect(inFleet(scheduler.admitted(live))).toEqual(inFleet(able.filter((node) => !ruledOut.includes(node))));
          const again = place(live, {});
          expect([again.changed, JSON.stringify(again.spec)]).toEqual([false, JSON.stringify(live)]);
        }
      });
      fc.assert(property, { seed: 5, numRuns: 200 });
    },
  );
});
