import fc from 'fast-check';
import { audit, placeWorkload } from 'image-placement';
import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { fromRoot, run, until } from '../support/processes.js';
import { imagePlatforms, runsNowhere, sample, seed, sometimes, userConstraints } from './support/arbitraries.js';
import { FLEET, nodesThatPull } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { podSpec, templateOf, WORKLOADS } from './support/workloads.js';

const TAINT = { key: 'pool', value: 'arm', effect: 'NoSchedule' };
// Nothing can be proven about a Windows node with no build label.
const NODES = FLEET.filter(({ metadata }) => metadata.name !== 'win-unlabelled').map((node) =>
  node.metadata.name === 'arm64-b' ? { ...node, spec: { taints: [TAINT] } } : node,
);
const lab = useLab(NODES, ['deployment', 'replicaset', 'daemonset', 'job']);

const randomCase = fc.record({
  user: sometimes(2, userConstraints),
  tolerations: fc.constantFrom([], [TAINT]),
  images: fc.array(imagePlatforms, { minLength: 1, maxLength: 2 }),
  // When present, it was placed for this image, and its images were then changed by a tool that does not place.
  older: sometimes(2, imagePlatforms),
});

async function workloadOf({ user, tolerations, images, older }) {
  const names = await Promise.all(images.map((platforms) => lab.push(platforms)));
  const build = (...some: string[]) => WORKLOADS.Deployment('random', { ...podSpec(...some), ...user, tolerations });
  if (!older) return build(...names);
  const { spec } = await placeWorkload(build(await lab.push(older))).catch((error) =>
    runsNowhere(error) ? { spec: build(...names) } : Promise.reject(error),
  );
  Object.assign(templateOf(spec).spec, podSpec(...names));
  return spec;
}

test('the command reads what kubectl prints, and folds the pods that real controllers made', async () => {
  const [x86, everywhere] = [await lab.push(['linux/amd64']), await lab.push(['linux/amd64', 'linux/arm64'])];
  const inZone = (image: string) => ({ ...podSpec(image), nodeSelector: { zone: 'b', 'kubernetes.io/os': 'linux' } });
  const onAmd64 = {
    ...podSpec(everywhere),
    nodeSelector: { 'kubernetes.io/arch': 'amd64', 'kubernetes.io/os': 'linux' },
  };
  const objects = [
    WORKLOADS.Deployment('web', onAmd64),
    WORKLOADS.DaemonSet('agent', inZone(x86)),
    WORKLOADS.Job('once', inZone(x86)),
  ];
  for (const object of objects) await lab.api.create(object);
  await until('four bound pods', async () => {
    const { items } = await lab.api.get('/api/v1/pods');
    return items.filter(({ spec }) => spec.nodeName).length === 4;
  });

  const script =
    'kubectl get nodes,deploy,rs,sts,ds,cronjob,job,pod -A -o json | node "$0" audit --json --target arm64 -; true';
  const { items } = JSON.parse(
    await run('bash', ['-c', script, fromRoot('dist/cli/main.js')], { env: { KUBECONFIG: lab.kubeconfig } }),
  );
  expect(
    items.map(({ name, status, wrongNodes, blockers, fix }) => [
      name,
      status,
      wrongNodes,
      blockers.map(({ cause }) => cause),
      fix,
    ]),
  ).toEqual([
    ['web', 'ok', [], ['constraint'], undefined],
    ['agent', 'at-risk', ['ppc64le'], ['image', 'taint'], { restarts: true }],
    ['once', 'at-risk', ['ppc64le'], ['image', 'taint'], undefined],
  ]);
  expect(items[1].reasons[1].message).toContain('a pod of it is on ppc64le now');
});

test(
  `the wrong nodes are the real scheduler's, and none is left after a fix (seed ${seed})`,
  { timeout: 900_000 },
  async () => {
    const nodes = await lab.api.get('/api/v1/nodes');
    const cases = sample(randomCase, 120);
    const workloads = await Promise.all(cases.map(workloadOf));
    const { items } = await audit(workloads, { nodes });

    await pLimit(12).map(cases, async ({ images }, at) => {
      const { wrongNodes, status, fix } = items[at];
      const able = images.map((image) => nodesThatPull(image)).reduce((a, b) => a.filter((node) => b.includes(node)));
      const before = await lab.admittedNodes(templateOf(workloads[at]).spec);
      const fit = before.filter((node) => able.includes(node));
      const label = JSON.stringify(cases[at]);
      expect.soft(wrongNodes.toSorted(), label).toEqual(before.filter((node) => !able.includes(node)));
      expect
        .soft(status, label)
        .toBe(fit.length === 0 ? 'unschedulable' : fit.length < before.length ? 'at-risk' : 'ok');
      if (status === 'at-risk') expect.soft(fix, label).toBeDefined();
      if (!fix) return;
      const after = await lab.admittedNodes(templateOf(fix.spec).spec);
      expect
        .soft([after.filter((node) => !able.includes(node)), fit.filter((node) => !after.includes(node))], label)
        .toEqual([[], []]);
      expect.soft((await audit([fix.spec], { nodes })).items, label).toMatchObject([{ status: 'ok', reasons: [] }]);
    });
    expect(items.filter(({ fix }) => fix).length).toBeGreaterThan(50);
    expect(items.filter(({ reasons }) => reasons.some(({ cause }) => cause === 'placement')).length).toBeGreaterThan(
      15,
    );
  },
);
