import fc from 'fast-check';
import { placeWorkload, RegistryClient } from 'image-placement';
import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { sample, seed } from './support/arbitraries.js';
import { collectionOf } from './support/api.js';
import { ARCH } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { podSpec, templateOf, WORKLOADS } from './support/workloads.js';

const lab = useLab([]);

const PLATFORMS = [
  ['linux/amd64'],
  ['linux/arm64'],
  ['linux/amd64', 'linux/arm64'],
  ['linux/amd64', 'windows(ltsc2022)/amd64'],
];
const inZone = (zone: string) => ({ key: 'zone', operator: 'In', values: [zone] });
const requiring = (...zones: string[]) => ({
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: zones.map((zone) => ({ matchExpressions: [inZone(zone)] })),
    },
  },
});
const termsOf = (pod) => pod.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;

/** Each changes a copy of the live object. The API server refuses some of them. */
const EDITS = {
  label: ({ object }) => (object.metadata.labels = { ...object.metadata.labels, team: 'a' }),
  image: ({ pod, otherImage }) => (pod.containers[0].image = otherImage),
  unpin: ({ pod }) => (pod.containers[0].image = pod.containers[0].image.split('@')[0]),
  tolerate: ({ pod }) => (pod.tolerations = [...(pod.tolerations ?? []), { key: 'spot', operator: 'Exists' }]),
  select: ({ pod }) => (pod.nodeSelector = { ...pod.nodeSelector, pool: 'a' }),
  narrow: ({ pod }) =>
    termsOf(pod)?.at(-1).matchExpressions.push({ key: 'disk', operator: 'Exists' }) ?? (pod.affinity = requiring('b')),
  dropAffinity: ({ pod }) => delete pod.affinity,
  dropRecord: ({ object }) => delete templateOf(object).metadata.annotations,
  ungate: ({ pod }) => delete pod.schedulingGates,
  toggleSuspend: ({ object }) => object.kind === 'Job' && (object.spec.suspend = !object.spec.suspend),
};

const options = fc.record({
  pin: fc.constantFrom(false, false, true, 'digest-only' as const),
  repin: fc.constantFrom(false, false, true),
  tolerate: fc.constantFrom(undefined, true, false),
  prefer: fc.constantFrom([], ['arm64']),
});
const platforms = fc.constantFrom(...PLATFORMS);
const scenario = fc.record({
  kind: fc.constantFrom('Pod', 'Job'),
  /** Gated or suspended. */
  waits: fc.boolean(),
  hasRun: fc.constantFrom(false, false, true),
  tag: fc.constantFrom('1', 'latest'),
  own: fc.constantFrom(
    {},
    {},
    { affinity: requiring('a') },
    { affinity: requiring('a', 'b') },
    { nodeSelector: { [ARCH]: 'amd64' } },
  ),
  created: fc.option(options, { freq: 3 }),
  updated: options,
  first: platforms,
  pushed: fc.option(platforms, { freq: 3 }),
  other: platforms,
  edits: fc.array(fc.constantFrom(...Object.keys(EDITS)), { maxLength: 2 }),
  hasKind: fc.boolean(),
  hasPrevious: fc.boolean(),
});

test(`the API server never refuses our output where it takes the input (seed ${seed})`, async () => {
  const sources = [new RegistryClient({ credentials: [] })];
  const place = (object, given) =>
    placeWorkload(object, { ...given, sources }).then(
      ({ spec }) => spec,
      (error) => (error.code === 'NO_COMMON_PLATFORM' ? undefined : Promise.reject(error)),
    );

  async function createLive({ kind, waits, hasRun, tag, own, created, first }, name: string) {
    for (const each of [tag, 'latest']) lab.registry.push(`${name}:${each}`, first);
    const gates = kind === 'Pod' && waits ? { schedulingGates: [{ name: 'example.com/gate' }] } : {};
    // No scheduler has this name, so nothing else writes to the pod.
    const written = WORKLOADS[kind](name, {
      ...podSpec(`${lab.registry.host}/${name}:${tag}`),
      ...own,
      ...gates,
      schedulerName: 'none',
    });
    if (kind === 'Job') written.spec.suspend = waits;
    const live = await lab.api.create((created && (await place(written, created))) ?? written);
    if (kind === 'Pod' || (waits && !hasRun)) return live;
    // What the Job controller does as soon as a Job is not suspended.
    return lab.api.send('PUT', `${collectionOf(live)}/${name}/status`, {
      ...live,
      status: { startTime: '2026-01-01T00:00:00Z' },
    });
  }

  const outcomes = await pLimit(8).map(sample(scenario, 800), async (given, at) => {
    const name = `live-${at}`;
    const live = await createLive(given, name);
    if (given.pushed) lab.registry.push(`${name}:${given.tag}`, given.pushed);
    const [object, otherImage] = [structuredClone(live), await lab.push(given.other)];
    for (const edit of given.edits) EDITS[edit]({ object, pod: templateOf(object).spec, otherImage });
    if (await lab.api.refusalOf(object)) return { given, outcome: 'input refused' };

    const asRead = (each) => (given.hasKind ? each : { ...each, kind: undefined, apiVersion: undefined });
    const input = asRead(object);
    const output = await place(input, { ...given.updated, previous: given.hasPrevious ? asRead(live) : undefined });
    if (!output) return { given, outcome: 'no node' };
    const refusal = await lab.api.refusalOf({ ...output, kind: live.kind, apiVersion: live.apiVersion });
    return { given, refusal, outcome: `${given.kind} ${output === input ? 'kept' : 'edited'}` };
  });

  expect(outcomes.filter(({ refusal }) => refusal).slice(0, 3)).toEqual([]);
  // Leaving everything alone would pass too, so each outcome must be common.
  for (const wanted of ['input refused', 'no node', 'Pod kept', 'Pod edited', 'Job kept', 'Job edited']) {
    expect(outcomes.filter(({ outcome }) => outcome === wanted).length, wanted).toBeGreaterThan(25);
  }
});
