import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import * as k8s from '@kubernetes/client-node';
import { checkKubernetesNodes, placeWorkload } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const registry = await startTestRegistry({ images: { 'team/web:1': ['linux/arm64'] } });
after(() => registry.close());

const CREATED = '2024-05-06T07:08:09Z';
const deploymentYaml = `
apiVersion: apps/v1
kind: Deployment
metadata: { name: web, creationTimestamp: "${CREATED}" }
spec:
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web }, creationTimestamp: "${CREATED}" }
    spec:
      containers: [{ name: web, image: "${registry.host}/team/web:1" }]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{ matchExpressions: [{ key: pool, operator: In, values: [web] }] }]
`;

test('a loaded Deployment keeps its classes and dates, and the input is untouched', async () => {
  const deployment = k8s.loadYaml<k8s.V1Deployment>(deploymentYaml);
  const { spec: placed } = await placeWorkload(deployment, { pin: true });
  const template = placed.spec?.template;

  assert.match(template?.spec?.containers[0]?.image ?? '', /\/team\/web:1@sha256:[0-9a-f]{64}$/);
  assert.deepEqual(placed.metadata?.creationTimestamp, new Date(CREATED));
  assert.deepEqual(template?.metadata?.creationTimestamp, new Date(CREATED));
  assert.ok(placed instanceof k8s.V1Deployment);
  assert.ok(template?.spec instanceof k8s.V1PodSpec);
  assert.ok(template.spec.containers[0] instanceof k8s.V1Container);
  assert.deepEqual(deployment, k8s.loadYaml(deploymentYaml));
});

test("the placement survives the client's serializer, and placing again changes nothing", async () => {
  const { spec: placed } = await placeWorkload(k8s.loadYaml<k8s.V1Deployment>(deploymentYaml));
  const reloaded = k8s.loadYaml<k8s.V1Deployment>(k8s.dumpYaml(placed));

  const required = reloaded.spec?.template.spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  const terms = required?.nodeSelectorTerms.map((term) =>
    term.matchExpressions?.map(({ key, operator, values }) => `${key} ${operator} ${values}`).sort(),
  );
  assert.deepEqual(terms, [['kubernetes.io/arch In arm64', 'kubernetes.io/os In linux', 'pool In web']]);
  assert.equal((await placeWorkload(reloaded)).changed, false);
});

test('loaded nodes are judged', async () => {
  const nodes = ['amd64', 'arm64'].map((architecture) =>
    k8s.loadYaml<k8s.V1Node>(`
      apiVersion: v1
      kind: Node
      metadata:
        name: ${architecture}
        labels: { kubernetes.io/os: linux, kubernetes.io/arch: ${architecture}, pool: web }
      status:
        conditions: [{ type: Ready, status: "True", lastHeartbeatTime: "${CREATED}" }]
    `),
  );
  const { eligible, rejected } = checkKubernetesNodes(
    await placeWorkload(k8s.loadYaml<k8s.V1Deployment>(deploymentYaml)),
    nodes,
  );

  assert.deepEqual([eligible.map(({ name }) => name), rejected.map(({ name }) => name)], [['arm64'], ['amd64']]);
});
