import { deployment } from '../files/support.js';

const CONTAINERS = '/spec/template/spec/containers';
const json = JSON.stringify;
const pod = (spec: object, name = 'web') =>
  json({ apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name }, spec: { template: { spec } } });
const main = (image: string) => ({ containers: [{ name: 'main', image }] });
const onArm = { nodeSelector: { 'kubernetes.io/arch': 'arm64' } };
const armTerm = { matchExpressions: [{ key: 'kubernetes.io/arch', operator: 'In', values: ['arm64'] }] };
const armAffinity = {
  nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [armTerm] } },
};
const operations = (...list: object[]) => ({ target: { kind: 'Deployment' }, patch: json(list) });
const toArm = { name: 'REG/amd', newName: 'REG/arm' };

interface OverlayCase {
  title: string;
  /** The base's image. */
  from?: string;
  overlay: object;
  files?: Record<string, string>;
  /** The images that Kustomize builds. The real tests ask it again. */
  built: string[];
  isRefused: boolean;
}

const refused = (title: string, overlay: object, built: string[], more?: Partial<OverlayCase>): OverlayCase => ({
  title,
  overlay,
  built,
  isRefused: true,
  ...more,
});
const harmless: typeof refused = (...parts) => ({ ...refused(...parts), isRefused: false });

export const OVERLAY_CASES: OverlayCase[] = [
  refused('`images` for another CPU', { images: [toArm] }, ['arm:1']),
  refused('`images` for fewer CPUs', { images: [{ name: 'REG/both:1', newName: 'REG/arm' }] }, ['arm:1'], {
    from: 'both:1',
  }),
  refused('a tag that does not exist', { images: [{ name: 'REG/amd', newTag: '9' }] }, ['amd:9']),
  refused('a placeholder in the base', { images: [{ name: 'REG/app', newName: 'REG/arm', newTag: '1' }] }, ['arm:1'], {
    from: 'app',
  }),
  refused('a patch file', { patches: [{ path: 'p.yaml' }] }, ['arm:1'], {
    files: { 'prod/p.yaml': pod(main('REG/arm:1')) },
  }),
  refused('an inline patch of the old form', { patchesStrategicMerge: [pod(main('REG/arm:1'))] }, ['arm:1']),
  refused('a patch with a target', { patches: [{ target: { name: 'web' }, patch: pod(main('REG/arm:1'), 'any') }] }, [
    'arm:1',
  ]),
  refused(
    'a JSON patch',
    { patches: [operations({ op: 'replace', path: `${CONTAINERS}/0/image`, value: 'REG/arm:1' })] },
    ['arm:1'],
  ),
  refused(
    'a sidecar',
    { patches: [operations({ op: 'add', path: `${CONTAINERS}/-`, value: { name: 'side', image: 'REG/arm:1' } })] },
    ['both:1', 'arm:1'],
    { from: 'both:1' },
  ),
  refused('a selector that the base rules out', { patches: [{ patch: pod({ ...main('REG/both:1'), ...onArm }) }] }, [
    'both:1',
  ]),
  refused('a component', { components: ['../arm'] }, ['arm:1'], {
    files: { 'arm/kustomization.yaml': json({ kind: 'Component', images: [toArm] }) },
  }),
  refused(
    'a patch by a name with a prefix',
    {
      resources: ['../mid'],
      patches: [{ target: { name: 'a-web', namespace: 'shop' }, patch: pod(main('REG/arm:1')) }],
    },
    ['arm:1'],
    {
      files: { 'mid/kustomization.yaml': 'resources: [../base]\nnamePrefix: a-\nnamespace: shop\n' },
    },
  ),
  refused('a transformer', { transformers: ['t.yaml'] }, ['arm:1'], {
    files: {
      'prod/t.yaml': json({
        apiVersion: 'builtin',
        kind: 'ImageTagTransformer',
        metadata: { name: 't' },
        imageTag: toArm,
      }),
    },
  }),

  harmless(
    'no change of an image',
    { patches: [{ patch: pod({ containers: [{ name: 'main', imagePullPolicy: 'Always' }] }) }] },
    ['amd:1'],
  ),
  harmless('`images` for an image that is not there', { images: [{ name: 'REG/am', newName: 'REG/arm' }] }, ['amd:1']),
  harmless('a tag for the same CPU', { images: [{ name: 'REG/amd', newTag: '2' }] }, ['amd:2']),
  harmless('an image for more CPUs', { images: [{ name: 'REG/amd', newName: 'REG/both' }] }, ['both:1']),
  harmless('a patch for another workload', { patches: [{ target: { name: 'db' }, patch: pod(main('REG/arm:1')) }] }, [
    'amd:1',
  ]),
  harmless(
    'a selector for the new image',
    { patches: [{ patch: pod({ ...main('REG/arm:1'), ...onArm }) }] },
    ['arm:1'],
    { from: 'both:1' },
  ),
  harmless(
    'an affinity that replaces ours',
    { patches: [{ patch: pod({ ...main('REG/arm:1'), affinity: armAffinity }) }] },
    ['arm:1'],
  ),
  harmless(
    'a workload that is deleted',
    { images: [toArm], patches: [{ patch: json({ ...JSON.parse(pod({})), $patch: 'delete' }) }] },
    [],
  ),
  harmless(
    'a placeholder that a later overlay replaces',
    { resources: ['../mid'], images: [{ name: 'REG/amd', newTag: '2' }] },
    ['amd:2'],
    {
      files: { 'mid/kustomization.yaml': 'resources: [../base]\nimages: [{ name: REG/amd, newTag: unset }]\n' },
    },
  ),
  harmless(
    'patches that work by position',
    {
      patches: [
        { patch: pod({ containers: [{ name: 'side', image: 'REG/arm:1' }] }) },
        operations(
          { op: 'test', path: `${CONTAINERS}/0/name`, value: 'side' },
          { op: 'remove', path: `${CONTAINERS}/0` },
        ),
      ],
    },
    ['amd:1'],
  ),
];

/** A base with one Deployment, and the overlay `prod`. */
export function overlayFiles(
  { from = 'amd:1', overlay, files }: Partial<OverlayCase>,
  host: string,
): Record<string, string> {
  const all = {
    'base/kustomization.yaml': 'resources: [web.yaml]\n',
    'base/web.yaml': deployment('web', `REG/${from}`),
    'prod/kustomization.yaml': json({ resources: ['../base'], ...overlay }),
    ...files,
  };
  return Object.fromEntries(Object.entries(all).map(([name, text]) => [name, text.replaceAll('REG', host)]));
}
