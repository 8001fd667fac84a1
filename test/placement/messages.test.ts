import {
  audit,
  checkKubernetesNodes,
  checkSwarmNodes,
  placeFile,
  placeService,
  placeWorkload,
  PlacementError,
} from 'image-placement';
import { expect, test } from 'vitest';
import { sourceOf } from '../audit/support.js';
import { AMD, ARM64, windows } from '../support/answers.js';
import { connect } from '../support/client.js';
import { ARCH, deployment, kubeNode, OS, requiring, rule, term } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { OCI_INDEX, OCI_MANIFEST, startRegistry } from '../support/registry.js';
import { service, swarmNode } from '../support/swarm.js';

const FORGERY = '\x1b[2J\n::error::forged';

/** A copy of the value for each of its strings and keys, with the forgery added to that one. */
function* forged(value: any): Generator<any> {
  if (typeof value === 'string') yield value + FORGERY;
  if (typeof value !== 'object' || value === null) return;
  for (const [key, inner] of Object.entries(value)) {
    for (const one of forged(inner)) yield Object.assign(structuredClone(value), { [key]: one });
    if (Array.isArray(value)) continue;
    for (const one of [inner, 7]) yield { ...value, [key]: undefined, [key + FORGERY]: one };
  }
}

function messagesIn(value: any): string[] {
  if (typeof value !== 'object' || value === null) return [];
  const own = [value.message, value.summary].filter((text) => typeof text === 'string');
  return [...own, ...Object.values(value).flatMap(messagesIn)];
}

/** Runs the call on each forged input. The forgery must reach some message, and only as plain text. */
async function expectText(input: object, call: (input: any) => unknown) {
  const messages = new Set<string>();
  for (const one of forged(input)) {
    const outcome = await (async () => call(JSON.parse(JSON.stringify(one))))().catch((error) => {
      if (!(error instanceof PlacementError)) throw error;
      return error;
    });
    for (const message of messagesIn(outcome)) messages.add(message);
  }
  expect([...messages].filter((message) => message.includes('\x1b') || message.includes('\n::'))).toEqual([]);
  expect([...messages].join()).toContain('forged');
}

const sources = [sourceOf({ 'app:1': [AMD, ARM64, windows(17763)], 'side:1': [AMD, windows(17763)] })];
const taint = { key: 'pool', value: 'gpu', effect: 'NoSchedule' };
const kubernetes = {
  workload: {
    ...deployment(['app:1', 'side:1'], {
      nodeName: 'a',
      runtimeClassName: 'vm',
      nodeSelector: { [ARCH]: 'amd64', zone: 'a' },
      affinity: requiring(term(rule(OS, 'In', 'linux', 'windows'), rule('disk', 'In', 'ssd'))),
      tolerations: [{ key: 'other', operator: 'Exists' }],
      securityContext: { runAsUser: 1, sysctls: [{ name: 'a' }] },
      volumes: [{ name: 'data', image: { reference: 'app:1' } }],
    }),
    metadata: { name: 'web', namespace: 'shop', annotations: { 'image-placement/record': '{}' } },
  },
  runtimeClass: {
    kind: 'RuntimeClass',
    metadata: { name: 'vm' },
    handler: 'runhcs',
    scheduling: { nodeSelector: { a: 'b' } },
  },
  other: {
    apiVersion: 'example.test/v1',
    kind: 'Thing',
    metadata: { name: 'a' },
    spec: { pods: { web: { containers: [{ image: 'app:1' }] } } },
  },
  nodes: [
    { ...kubeNode('a', 'linux', 'amd64', { zone: 'b', disk: 'hdd' }), spec: { taints: [taint] } },
    kubeNode('b', 'linux', 'arm64'),
    kubeNode('c', 'windows', 'amd64', { 'node.kubernetes.io/windows-build': '10.0.20348' }),
  ],
};
const placement = {
  Constraints: ['node.labels.zone==a', 'node.platform.arch==x86_64', 'node.platform.os!=plan9'],
  Platforms: [
    { OS: 'linux', Architecture: 'amd64' },
    { OS: 'windows', Architecture: 'amd64' },
  ],
};
const swarm = {
  spec: service('app:1', placement, { Labels: { 'image-placement.record': '{"v":1,"image":"old:1"}' } }),
  nodes: [
    swarmNode('a', 'linux', 'x86_64', { zone: 'b' }),
    swarmNode('b', 'linux', 'aarch64'),
    swarmNode('c', 'windows', 'x86_64', { build: '10.0.20348' }),
  ],
};

test.each([{}, { fleet: [AMD, ARM64], fallback: 'unconstrained' as const, overrides: { '*${*': 'any' as const } }])(
  "a spec's or a node's text stays text in every message, with %j",
  async (given) => {
    const options = { ...given, sources };
    const listOf = ({ workload, runtimeClass, other }: any) => ({
      kind: 'List',
      items: [workload, runtimeClass, other],
    });
    await expectText(kubernetes, (input) => placeWorkload(listOf(input), options));
    await expectText(kubernetes, (input) => placeFile(JSON.stringify(listOf(input)), options));
    await expectText(kubernetes, ({ workload, nodes }) => checkKubernetesNodes({ spec: workload }, nodes));
    await expectText(kubernetes, (input) => audit(listOf(input).items, { sources, nodes: input.nodes, target: ARM64 }));
    await expectText(swarm, async ({ spec, nodes }) => {
      const placed = await placeService(spec, { ...options, windows: { buildLabel: 'build' } });
      return [placed, checkSwarmNodes(placed, nodes)];
    });
    await expectText(swarm, ({ spec, nodes }) => audit([spec], { sources, nodes, target: ARM64 }));

    const deploy = { mode: 'global', labels: { a: 'b' }, placement: { constraints: placement.Constraints } };
    const services = { web: { image: 'app:${TAG:-1}', deploy }, job: { extends: 'web' }, db: { image: '$A-b' } };
    await expectText({ filename: 'stack.yml', env: { TAG: '1', A: 'a' }, file: { services } }, ({ file, ...rest }) =>
      placeFile(JSON.stringify(file), { ...options, filename: rest.filename, env: rest.env }),
    );
  },
);

test("a registry's text stays text in every message", async () => {
  const registry = await startRegistry();
  const repository = registry.repository('app');
  const platform = { os: 'windows', architecture: 'amd64', variant: 'v1', 'os.version': '10.0.17763.1' };
  const config = repository.putBlob(platform, 'application/vnd.oci.image.config.v1+json');
  const entry = { ...repository.putManifest({ schemaVersion: 2, config, layers: [] }, OCI_MANIFEST), platform };
  const gone = {
    ...entry,
    digest: `sha256:${'0'.repeat(64)}`,
    platform: { os: 'linux', architecture: 'arm', variant: 'v7' },
  };
  const { client } = connect(registry);
  await expectText({ schemaVersion: 2, mediaType: OCI_INDEX, manifests: [entry, gone] }, async (index) => {
    const image = `${registry.host}/app@${repository.putManifest(index, OCI_INDEX).digest}`;
    const options = { sources: [client], verify: 'present' as const };
    const placing = [{}, { platforms: [ARM64] }].map((more) => placeService(service(image), { ...options, ...more }));
    return Promise.allSettled([...placing, placeWorkload(deployment(image), options)]);
  });
});

test.each(['*SECRET', '!SECRET!', '"\\USECRETSE"', '|SECRET', '!<!>SECRET', '@SECRET', '[SECRET'])(
  'the YAML error for `DB_PASSWORD: %s` does not show it',
  async (value) => {
    const { code, message } = await failure(
      placeFile(`services:\n  db:\n    environment:\n      DB_PASSWORD: ${value}\n`),
    );
    expect([code, message]).toEqual(['INVALID_SPEC', expect.not.stringContaining('SECRET')]);
  },
);
