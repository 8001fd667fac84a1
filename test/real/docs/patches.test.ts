// The recipes for Flux and Argo CD, with real Helm, Kustomize and Flux's own command and CRDs. Their controllers do not run.
import { startTestRegistry, type TestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse, parseAllDocuments, stringify } from 'yaml';
import { startCluster } from '../kubernetes/support/cluster.js';
import { ARCH, OS, readyNode } from '../kubernetes/support/fleet.js';
import { architecturesOf, CONFIG, deploymentOf } from './inputs.js';
import { blockWith, makeProject } from './project.js';

const [AMD, ARM] = ['linux/amd64', 'linux/arm64'];
const CONTROLLERS = ['source', 'kustomize', 'helm', 'notification'].map((name) => `${name}-controller`);
let registry: TestRegistry;
let cluster: Awaited<ReturnType<typeof startCluster>>;

beforeAll(async () => {
  const images = { 'app:1': [AMD], 'app:2': [ARM], 'library/busybox:latest': [AMD], 'mirror/webhook:1': [ARM] };
  const nodes = ['amd64', 'arm64'].map((arch) => readyNode(arch, { [OS]: 'linux', [ARCH]: arch }));
  [registry, cluster] = await Promise.all([startTestRegistry({ images }), startCluster(nodes)]);
});
afterAll(() => Promise.all([registry.close(), cluster.stop()]));

const recipe = (fragment: string) => blockWith('sh', 'gitops.md', fragment);
const valuesOf = (tag: string, more: object = {}) =>
  stringify({ image: { repository: `${registry.host}/app`, tag }, ...more }, { version: '1.1' });
const OWN_RULES = {
  affinity: {
    nodeAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: [{ matchExpressions: [{ key: 'spot', operator: 'NotIn', values: ['on'] }] }],
      },
    },
  },
  tolerations: [{ key: 'team', operator: 'Exists' }],
};

/** With the chart that `helm create` writes. Its test hook names an image of Docker Hub, which is pointed at our registry. */
async function project(files: Record<string, string> = {}) {
  const made = makeProject({ [CONFIG]: `fleet: [${AMD}, ${ARM}]\n`, ...files }, { KUBECONFIG: cluster.kubeconfig });
  await made.run(
    `helm create chart && sed -i 's|image: busybox|image: ${registry.host}/library/busybox|' chart/templates/tests/*`,
  );
  return made;
}

/** Kustomize's merging drops a field that is null, as the API server does. */
const objectsIn = (text: string) =>
  parseAllDocuments(text)
    .map((document) => JSON.parse(JSON.stringify(document.toJS(), (_, value) => value ?? undefined) ?? 'null'))
    .filter(Boolean)
    .sort((a, b) => `${a.kind} ${a.metadata.name}`.localeCompare(`${b.kind} ${b.metadata.name}`));

const TWO_PROTOCOLS = `          ports: [{ containerPort: 53, protocol: UDP }, { containerPort: 53 }]
          env: [{ name: A, value: opensesame }, { name: A, value: b }]
`;

test.each([
  ['place', 'place --patches'],
  ['audit', 'audit --patches'],
  ['place --pin', 'place --pin --patches'],
])('Kustomize makes of the patches of `%s` what `place` writes, and a second audit is clean', async (kind, command) => {
  const { run, attempt, write, read } = await project({
    'values.yaml': valuesOf('2', OWN_RULES),
    'dns.yaml': deploymentOf('dns', `${registry.host}/app:1`) + TWO_PROTOCOLS,
  });
  const { stdout: flux } = await run(`flux install --export --registry ${registry.host}/flux`);
  for (const [, name] of flux.matchAll(/image: [^/\s]+\/(flux\/\S+)/g)) registry.push(name, [AMD]);
  await run(`helm template a chart --values values.yaml > own.yaml
helm template b chart --set image.repository=${registry.host}/app,image.tag=1 --skip-tests > plain.yaml
helm template c node_modules/image-placement/chart --set image.repository=${registry.host}/mirror/webhook --set-string image.tag=1 > webhook.yaml`);
  write('all.yaml', [...['own', 'plain', 'webhook', 'dns'].map((name) => read(`${name}.yaml`)), flux].join('\n---\n'));

  const { stdout: patches } = await attempt(`image-placement ${command} all.yaml`);
  const names = parse(patches).patches.map(({ target }: any) => target.name);
  expect([names.length, names]).toEqual([10, expect.arrayContaining(['a-chart', 'dns', ...CONTROLLERS])]);
  expect(patches).not.toContain('opensesame');
  write('kustomization.yaml', `resources: [all.yaml]\n${patches}`);
  const [built, placed] = [
    await run('kustomize build'),
    await run(`image-placement place ${kind.endsWith('--pin') ? '--pin' : ''} all.yaml`),
  ];
  expect(objectsIn(built.stdout)).toEqual(objectsIn(placed.stdout));
  expect((await run('kustomize build | image-placement audit -')).stdout).toBe('10 workloads: 10 ok\n');
});

const RELEASE = `apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: { name: shop, namespace: default }
spec:
  interval: 1h
  chart: { spec: { chart: ./chart, sourceRef: { kind: GitRepository, name: shop } } }
`;
const syncOf = (path: string) => `apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: { name: shop, namespace: default }
spec: { interval: 1h, prune: true, path: ${path}, sourceRef: { kind: GitRepository, name: shop } }
`;
const fluxBuild = (path: string) =>
  `flux build kustomization shop -n default --path ${path} --kustomization-file sync.yaml --dry-run`;
const COMMIT = 'git init -q && echo node_modules > .gitignore && git add .';

/** A post-renderer that does what Flux's does: it runs Kustomize with the release's patches. */
const PLUGIN = {
  'plugin/plugin.yaml': `{ apiVersion: v1, type: postrenderer/v1, name: patches, version: 0.1.0, runtime: subprocess,
  runtimeConfig: { platformCommand: [{ command: bash, args: [-c, 'cat > post/all.yaml && kustomize build post'] }] } }`,
};

test('a HelmRelease takes the patches, and its release survives an upgrade to another CPU', async () => {
  const { run, attempt, write } = await project({
    ...PLUGIN,
    'place.sh': recipe('kind: HelmRelease'),
    'sync.yaml': syncOf('./apps/shop'),
    'apps/shop/kustomization.yaml': 'resources: [release.yaml]\npatches: [{ path: placement.yaml }]\n',
    'apps/shop/release.yaml': RELEASE,
    'apps/shop/values.yaml': valuesOf('1', OWN_RULES),
  });
  await run(`helm plugin install plugin && flux install --export --components helm-controller,source-controller > flux.yaml
kubectl create --filename flux.yaml && kubectl wait --for condition=established crd --all`);
  async function reconcile() {
    await run(`${fluxBuild('apps/shop')} | kubectl apply --validate=strict --filename -`);
    const { spec } = await cluster.api.get('/apis/helm.toolkit.fluxcd.io/v2/namespaces/default/helmreleases/shop');
    write('post/kustomization.yaml', stringify({ resources: ['all.yaml'], ...spec.postRenderers[0].kustomize }));
    await run('helm upgrade --install shop ./chart --values apps/shop/values.yaml --post-renderer patches');
    const { stdout } = await run(
      'kubectl get deployment shop-chart -o json | image-placement audit --cluster kubernetes - && kubectl get deployment shop-chart -o json',
    );
    return JSON.parse(stdout.slice(stdout.indexOf('{')));
  }

  await run(`bash place.sh; ${COMMIT}; ${recipe('git diff')}`);
  expect(architecturesOf(await reconcile())).toEqual(['amd64']);
  write('apps/shop/values.yaml', valuesOf('2', { ...OWN_RULES, podAnnotations: { team: 'a' } }));
  await run(COMMIT);
  expect((await attempt(recipe('git diff'))).failures).toBe(1);
  const upgraded = await reconcile();
  expect([architecturesOf(upgraded), upgraded.spec.template.metadata.annotations.team]).toEqual([['arm64'], 'a']);
});

test("the audit of a live release gives patches for its chart, since a fix through the API breaks Helm's upgrade", async () => {
  const { run, attempt, write } = await project({ ...PLUGIN, 'values.yaml': valuesOf('1', OWN_RULES) });
  const upgrade = 'helm upgrade --install live ./chart --namespace team --create-namespace --values values.yaml';
  const live = 'kubectl get deployment live-chart --namespace team -o json';
  await run(`helm plugin install plugin && ${upgrade} && kubectl rollout restart deployment --namespace team`);
  const { stdout: patches } = await attempt(`${live} | image-placement audit --patches -`);
  expect(patches).toContain('# For the Helm release team/live');
  write('post/kustomization.yaml', `resources: [all.yaml]\n${patches}`);
  await run(`${upgrade} --post-renderer patches`);
  expect((await run(`${live} | image-placement audit -`)).stdout).toBe('1 workload: 1 ok\n');

  await run(`${upgrade} && ${live} | image-placement place - | kubectl replace --filename -`);
  expect((await attempt(upgrade)).stderr).toMatch(/conflict.*kubectl-replace.*nodeAffinity/s);
});

test('a folder of patches places a kustomization with a chart, as Argo CD and Flux build it', async () => {
  const chart = { name: 'chart', releaseName: 'shop', valuesFile: 'values.yaml' };
  const { run, attempt, write } = await project({
    'place.sh': recipe('mkdir -p placed'),
    'sync.yaml': syncOf('./placed/shop'),
    'apps/shop/kustomization.yaml': stringify({
      namespace: 'shop',
      namePrefix: 'prod-',
      resources: ['a.yaml'],
      helmCharts: [chart],
    }),
    'apps/shop/a.yaml': deploymentOf('a', `${registry.host}/app:2`),
    'apps/shop/values.yaml': valuesOf('1'),
  });
  await run(`mkdir apps/shop/charts && mv chart apps/shop/charts; bash place.sh; ${COMMIT}; ${recipe('git diff')}`);
  expect((await run('kustomize build --enable-helm placed/shop | image-placement audit -')).stdout).toBe(
    '3 workloads: 3 ok\n',
  );

  // Flux renders no chart in a kustomization.
  write('apps/shop/kustomization.yaml', stringify({ namespace: 'shop', namePrefix: 'prod-', resources: ['a.yaml'] }));
  expect((await attempt(`${COMMIT}; ${recipe('git diff')}`)).failures).toBe(1);
  expect(architecturesOf(objectsIn((await run(fluxBuild('placed/shop'))).stdout)[0])).toEqual(['arm64']);
});
