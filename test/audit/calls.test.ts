import fc from 'fast-check';
import { audit, checkKubernetesNodes, checkSwarmNodes, RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { AMD, ARM64, codes, failed } from '../support/answers.js';
import * as kube from '../support/kubernetes.js';
import { admitted, GLOBAL, place, service, swarmNode } from '../support/swarm.js';
import { auditAll, auditOne, IMAGES, sourceOf } from './support.js';

const fleet = [AMD, ARM64];

test('each image is asked for once, no skipped one at all, and both schedulers can share a call', async () => {
  const source = sourceOf();
  const skipped = service('arm:1', undefined, { Labels: { 'image-placement.skip': 'true' } });
  const specs = [service('x86:1'), kube.deployment(['both:1', 'x86:1']), skipped, service('both:1'), null];
  const { items, summary } = await audit(specs as object[], { sources: [source], fleet, target: 'aarch64' });
  expect(source.asked).toEqual(['x86:1', 'both:1']);
  expect(items.map(({ status }) => status)).toEqual(['at-risk', 'at-risk', 'skipped', 'ok', 'unknown']);
  expect(summary).toBe('5 workloads: 2 at risk, 1 unknown, 1 ok, 1 skipped; 2 blocked from linux/arm64');
});

test('neither a fallback nor an earlier placement stands in for an image, but an override does', async () => {
  const options = { fleet, sources: [sourceOf({ 'app:1': failed('UNREACHABLE') })], fallback: { platforms: [AMD] } };
  const { spec } = place(service('app:1'), [AMD], { pin: false });
  const item = await auditOne(spec, options);
  expect([item.status, item.images[0].error?.code, codes(item)]).toEqual(['unknown', 'UNREACHABLE', ['NOT_AUDITED']]);
  expect((await auditOne(spec, { ...options, overrides: { 'app:*': [AMD] } })).status).toBe('ok');
});

test('it checks by default that each platform is really there', async () => {
  const registry = await startTestRegistry({ images: { 'web:1': [AMD, { platform: ARM64, absent: true }] } });
  onTestFinished(() => registry.close());
  const statusWith = async (options: object) =>
    (await auditOne(service(`${registry.host}/web:1`), { fleet, sources: [new RegistryClient()], ...options })).status;
  expect([await statusWith({}), await statusWith({ verify: false })]).toEqual(['at-risk', 'ok']);
});

test('a service is unknown if only the nodes of another scheduler were given', async () => {
  expect(await auditOne(service('x86:1'), { nodes: kube.KUBE_NODES })).toMatchObject({ status: 'unknown' });
});

test.each<[object, RegExp]>([
  [{}, /needs nodes.*`nodes`.*`fleet`/],
  [{ nodes: [] }, /needs nodes/],
  [{ nodes: 'all' }, /`nodes` must be a list/],
  [{ fleet, target: 'linux/arn64' }, /`target`.*spelling/],
  [{ fleet, targets: [ARM64] }, /unknown option "targets"/],
  [{ fleet, overrides: { x: ['nothing'] } }, /overrides/],
])('the options %j are refused before any look-up', async (options, message) => {
  const source = sourceOf();
  await expect(audit([service()], { sources: [source], ...options })).rejects.toMatchObject({
    code: 'INVALID_OPTION',
    message: expect.stringMatching(message),
  });
  expect(source.asked).toEqual([]);
});

test('an abort ends it', async () => {
  await expect(auditAll([service()], { fleet, signal: AbortSignal.abort('stop') })).rejects.toBe('stop');
});

// Nodes are judged in groups. A label with many values, as `rack` has here, takes another path than one with few.
describe('on many nodes, `wrongNodes` is what judging each node alone gives', () => {
  const numbers = Array.from({ length: 60 }, (_, at) => at);
  const labelsOf = (at: number) => ({ zone: `z${at % 3}`, ...(at % 7 > 0 && { rack: `r${at % 25}` }) });
  const label = fc.oneof(
    fc.tuple(
      fc.constant('zone'),
      fc.nat(3).map((at) => `z${at}`),
    ),
    fc.tuple(
      fc.constant('rack'),
      fc.nat(26).map((at) => `r${at}`),
    ),
  );
  const sample = <T>(arbitrary: fc.Arbitrary<T>) => fc.sample(arbitrary, { seed: 5, numRuns: 300 });
  const isArm = (name: string) => Number(name) % 2 === 1;

  test('Swarm', async () => {
    const nodes = numbers.map((at) => swarmNode(`${at}`, 'linux', at % 2 ? 'aarch64' : 'x86_64', labelsOf(at)));
    const constraint = fc
      .tuple(label, fc.constantFrom('==', '!=', '!='))
      .map(([[key, value], sign]) => `node.labels.${key}${sign}${value}`);
    const specs = sample(fc.array(constraint, { maxLength: 3 })).map((Constraints) =>
      service('x86:1', { Constraints }),
    );
    const items = await auditAll(specs, { nodes });
    expect(items.map(({ wrongNodes }) => wrongNodes)).toEqual(specs.map((spec) => admitted(spec, nodes).filter(isArm)));
  });

  test('Kubernetes', async () => {
    const nodes = numbers.map((at) => kube.kubeNode(`${at}`, 'linux', at % 2 ? 'arm64' : 'amd64', labelsOf(at)));
    const rule = fc
      .tuple(label, fc.constantFrom('In', 'NotIn', 'Exists', 'DoesNotExist'))
      .map(([[key, value], operator]) =>
        operator.endsWith('In') ? kube.rule(key, operator, value) : kube.rule(key, operator),
      );
    const term = fc.array(rule, { minLength: 1, maxLength: 2 }).map((rules) => kube.term(...rules));
    const specs = sample(fc.array(term, { minLength: 1, maxLength: 2 })).map((terms) =>
      kube.deployment('x86:1', kube.requiring(...terms)),
    );
    const items = await auditAll(specs, { nodes });
    expect(items.map(({ wrongNodes }) => wrongNodes)).toEqual(
      specs.map((spec) => kube.admitted(spec, nodes).filter(isArm)),
    );
  });
});

describe("a node check's reasons have a cause", () => {
  const causesIn = ({ rejected }: any) => [
    ...new Set(rejected.flatMap(({ reasons }: any) => reasons.map(({ cause }: any) => cause))),
  ];
  const arm = swarmNode('arm', 'linux', 'aarch64');
  const dockers = { Platforms: [{ OS: 'linux', Architecture: 'amd64' }] };

  test.each<[string, any, string]>([
    ['the image', place(service(), [AMD]), 'image'],
    ['the image of a global service', place(service('app:1', undefined, GLOBAL), [AMD]), 'image'],
    ['a fallback', place(service(), failed('NOT_FOUND'), { fallback: { platforms: [AMD] } }), 'image'],
    ['a constraint', place(service('app:1', { Constraints: ['node.platform.arch==amd64'] }), fleet), 'constraint'],
    ['the `platforms` option', place(service(), fleet, { platforms: [AMD] }), 'constraint'],
    ['Platforms that anyone may have written', place(service('app:1', dockers), fleet), 'constraint'],
    ['a placement that was not made again', { spec: place(service(), [AMD]).spec }, 'placement'],
  ])('Swarm: %s', (_, placed, cause) => {
    expect(causesIn(checkSwarmNodes(placed, [arm]))).toEqual([cause]);
  });

  const armNode = kube.kubeNode('arm', 'linux', 'arm64');
  const taintedBy = (key: string) => ({ ...armNode, spec: { taints: [{ key, effect: 'NoSchedule' }] } });
  test.each<[string, string, object, object]>([
    ['image', 'x86:1', {}, armNode],
    ['constraint', 'both:1', { nodeSelector: { [kube.ARCH]: 'amd64' } }, armNode],
    ['taint', 'both:1', {}, taintedBy('gpu')],
    ['node', 'both:1', {}, taintedBy('node.kubernetes.io/unschedulable')],
  ])('Kubernetes: %s', (cause, image, fields, node) => {
    expect(causesIn(checkKubernetesNodes(kube.place(kube.deployment(image, fields), IMAGES), [node]))).toEqual([cause]);
  });

  test('each pod of a custom resource has its own', () => {
    const head = kube.deployment('both:1', { nodeSelector: { [kube.ARCH]: 'amd64' } }).spec;
    const ray = {
      apiVersion: 'ray.io/v1',
      kind: 'RayCluster',
      spec: { headGroupSpec: head, workerGroupSpecs: [kube.deployment('x86:1').spec] },
    };
    const { rejected } = checkKubernetesNodes(kube.place(ray, IMAGES, { customResources: true }), [armNode]);
    expect(rejected[0].reasons).toMatchObject([{ cause: 'constraint' }, { cause: 'image' }]);
  });
});
