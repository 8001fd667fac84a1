// What Helm and Kustomize do with our output and our errors. They need no cluster for that.
import { startTestRegistry, type TestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { OVERLAY_CASES, overlayFiles } from '../../cli/overlay-cases.js';
import { architecturesOf, chartOf, CONFIG, deploymentOf, hookOf } from './inputs.js';
import { blockWith, makeProject } from './project.js';

let registry: TestRegistry;
beforeAll(async () => void (registry = await startTestRegistry({ images: { 'app:1': ['linux/arm64'] } })));
afterAll(() => registry.close());

describe.each([
  [3, 'helm template shop chart --post-renderer image-placement --post-renderer-args post-render'],
  [
    4,
    'helm plugin install node_modules/image-placement/helm-plugin >&2; helm template shop chart --post-renderer image-placement',
  ],
] as const)('Helm %i', (helm, render) => {
  test('renders a chart that has only a hook, which Helm 4 alone passes on', async () => {
    const { stdout } = await makeProject(
      chartOf(hookOf('{{ .Values.image }}'), `${registry.host}/app:1`),
      {},
      helm,
    ).run(render);
    const job = parse(stdout.slice(stdout.lastIndexOf('---')));
    expect([job.kind, architecturesOf(job)]).toEqual(['Job', helm === 4 ? ['arm64'] : undefined]);
  });

  test('stops at a warning with --fail-on-warning, and the report says why', async () => {
    const files = {
      ...chartOf(deploymentOf('a', '{{ .Values.image }}'), `${registry.host}/gone:1`),
      [CONFIG]: 'fallback: unconstrained\nfallbackOn: [NOT_FOUND]\n',
    };
    const { attempt, read } = makeProject(files, {}, helm);
    const flags = ['--fail-on-warning', '--report=report.json'].map((flag) => ` --post-renderer-args ${flag}`).join('');
    expect(await attempt(render + flags)).toMatchObject({ failures: 1, stdout: '' });
    expect(JSON.parse(read('report.json')).warnings).toMatchObject([{ code: 'UNCONSTRAINED' }]);
  });
});

test.each([
  [
    'a warning',
    '  fallback: unconstrained\n  fallbackOn: [NOT_FOUND]\n',
    0,
    /warning: Deployment a: .*\[UNCONSTRAINED\]/,
  ],
  ['an error', '', 1, /error: Deployment a: .*\[NOT_FOUND\]/],
])('Kustomize shows %s', async (_, moreSpec, failures, message) => {
  const { attempt } = makeProject({
    'kustomization.yaml': 'resources: [app.yaml]\ntransformers: [placement.yaml]\n',
    'app.yaml': deploymentOf('a', `${registry.host}/gone:1`),
    'placement.yaml': blockWith('yaml', 'pipelines.md', 'kind: ImagePlacement') + moreSpec,
  });
  const result = await attempt('kustomize build --enable-alpha-plugins --enable-exec');
  expect(result).toMatchObject({ failures, stderr: expect.stringMatching(message) });
});

test.each(OVERLAY_CASES)('Kustomize builds $built from an overlay with $title', async (one) => {
  const { stdout } = await makeProject(overlayFiles(one, 'r.test')).run('kustomize build prod');
  expect(stdout.match(/(?<=image: r\.test\/).*/g) ?? []).toEqual(one.built);
});

test('`kustomize fn run` places a folder, and a build passes over local configuration', async () => {
  const local = '  annotations: { config.kubernetes.io/local-config: "true" }\n';
  const { run, read } = makeProject({
    'kustomization.yaml': 'resources: [app]\ntransformers: [placement.yaml]\n',
    'placement.yaml': blockWith('yaml', 'pipelines.md', 'kind: ImagePlacement'),
    'app/kustomization.yaml': 'resources: [a.yaml, local.yaml]\n',
    'app/a.yaml': deploymentOf('a', `${registry.host}/app:1`),
    'app/local.yaml': `apiVersion: v1\nkind: Pod\nmetadata:\n  name: b\n${local}spec: { containers: [{ image: PLACEHOLDER }] }\n`,
    'fn.sh': '#!/bin/sh\nexec image-placement kustomize\n',
  });
  const { stdout } = await run('kustomize build --enable-alpha-plugins --enable-exec');
  expect(architecturesOf(parse(stdout))).toEqual(['arm64']);
  await run('chmod +x fn.sh && kustomize fn run app --enable-exec --exec-path "$PWD/fn.sh"');
  expect(architecturesOf(parse(read('app/a.yaml')))).toEqual(['arm64']);
});
