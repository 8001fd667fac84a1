import fc from 'fast-check';
import { checkKubernetesNodes, placeWorkload } from 'image-placement';
import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { imagePlatforms, runsNowhere, sample, seed, sometimes, userConstraints } from './support/arbitraries.js';
import { FLEET } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { WORKLOADS, podSpec } from './support/workloads.js';

const CORDONED = 'node.kubernetes.io/unschedulable';
const NOT_READY = 'node.kubernetes.io/not-ready';
const UNREACHABLE = 'node.kubernetes.io/unreachable';

/** What the node controller writes on a node whose Ready condition is not true. */
const unready = (status: string, key: string) => ({
  spec: { taints: ['NoSchedule', 'NoExecute'].map((effect) => ({ key, effect })) },
  status: { conditions: [{ type: 'Ready', status }] },
});
const tainted = (...taints) => ({ spec: { taints } });

const STATES = {
  'amd64-b': tainted({ key: 'gpu', value: 'big', effect: 'NoSchedule' }),
  'arm64-a': { spec: { unschedulable: true } },
  'arm64-b': tainted({ key: 'gpu', value: 'small', effect: 'PreferNoSchedule' }),
  i386: unready('False', NOT_READY),
  ppc64le: tainted({ key: 'gpu', value: 'small', effect: 'NoExecute' }),
  s390x: unready('Unknown', UNREACHABLE),
  'win-2016': { spec: { unschedulable: true, taints: [{ key: CORDONED, effect: 'NoSchedule' }] } },
  'win-2019': tainted({ key: 'spot', effect: 'NoSchedule' }),
  'win-2025': tainted({ key: 'spot', effect: 'NoExecute' }, { key: 'gpu', value: 'big', effect: 'NoSchedule' }),
};

const lab = useLab(
  FLEET.map((node) => {
    const state = STATES[node.metadata.name];
    return { ...node, ...state, status: { ...node.status, ...state?.status } };
  }),
);

const effect = fc.constantFrom(undefined, undefined, 'NoSchedule', 'NoSchedule', 'NoExecute', 'PreferNoSchedule');
const toleration = fc.oneof(
  fc.record({ operator: fc.constant('Exists'), effect }),
  {
    weight: 3,
    arbitrary: fc.record({
      key: fc.constantFrom('gpu', 'spot', CORDONED, NOT_READY, UNREACHABLE),
      operator: fc.constant('Exists'),
      effect,
    }),
  },
  {
    weight: 3,
    arbitrary: fc.record({
      key: fc.constantFrom('gpu', 'gpu', 'spot', CORDONED),
      operator: fc.constantFrom('Equal', undefined),
      value: fc.constantFrom('big', 'small', '', undefined),
      effect,
    }),
  },
);

const randomSpec = fc.record({
  user: userConstraints,
  tolerations: fc.array(toleration, { maxLength: 4 }),
  // When present, the pod is placed for this image before it is judged.
  platforms: sometimes(3, imagePlatforms),
});

async function subjectOf({ user, tolerations, platforms }) {
  const image = platforms ? await lab.push(platforms) : 'any';
  const pod = WORKLOADS.Pod('random', { ...podSpec(image), ...user, tolerations });
  if (!platforms) return { spec: pod };
  return placeWorkload(pod).catch((error) => {
    if (!runsNowhere(error)) throw error;
    return { spec: pod };
  });
}

test(`the verdict on every node equals the real scheduler's (seed ${seed})`, { timeout: 900_000 }, async () => {
  const { items: nodes } = await lab.api.get('/api/v1/nodes');

  const results = await pLimit(12).map(sample(randomSpec, 300), async (input) => {
    const subject = await subjectOf(input);
    const { eligible, rejected } = checkKubernetesNodes(subject, nodes);
    expect(eligible.length + rejected.length).toBe(nodes.length);
    // This reason is the SDK's own: the scheduler knows nothing about images.
    const onlyTheImage = rejected.filter(({ reasons }) => reasons.every(({ code }) => code === 'IMAGE_INCOMPATIBLE'));
    return {
      spec: JSON.stringify(subject.spec.spec),
      ours: [...eligible, ...onlyTheImage].map(({ name }) => name).sort(),
      real: await lab.admittedNodes(subject.spec.spec),
    };
  });

  expect(results.filter(({ ours, real }) => String(ours) !== String(real))).toEqual([]);
  // The cases are worth running only if the scheduler both admits and refuses each node.
  expect(results.filter(({ real }) => real.length > 0).length).toBeGreaterThanOrEqual(200);
  for (const { metadata } of nodes) {
    const verdicts = new Set(results.map(({ real }) => real.includes(metadata.name)));
    expect(verdicts.size, metadata.name).toBe(2);
  }
});
