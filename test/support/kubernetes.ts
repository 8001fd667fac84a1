import { placeWorkloadSync } from 'image-placement';
import { answers, frozen, type Given } from './answers.js';
import { BUILDS } from './swarm.js';

export const [OS, ARCH, BUILD] = ['kubernetes.io/os', 'kubernetes.io/arch', 'node.kubernetes.io/windows-build'];
export const RECORD = 'image-placement/record';

export function podSpec(images: string | string[], fields: object = {}): any {
  return { containers: [images].flat().map((image, at) => ({ name: `c${at}`, image })), ...fields };
}

export function deployment(images: string | string[] = 'app:1', fields: object = {}): any {
  const template = { metadata: { labels: { app: 'app' } }, spec: podSpec(images, fields) };
  return { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'app' }, spec: { template } };
}

/** Places a frozen object. */
export const place = (object: any, images: Record<string, Given>, options: any = {}) =>
  placeWorkloadSync<any>(frozen(object), { images: answers(images), ...frozen(options) });

export const rule = (key: string, operator: string, ...values: string[]) => ({
  key,
  operator,
  ...(values.length > 0 && { values }),
});
export const term = (...matchExpressions: object[]) => ({ matchExpressions });
export const requiring = (...nodeSelectorTerms: object[]) => ({
  affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
});

export const podOf = (object: any) => object.spec?.template?.spec ?? object.spec ?? object;
export const termsOf = (object: any): any[] | undefined =>
  podOf(object).affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
export const imagesOf = (object: any): string[] => podOf(object).containers.map(({ image }: any) => image);

export function edit(object: any, change: (pod: any, object: any) => unknown): any {
  const copy = structuredClone(object);
  change(podOf(copy), copy);
  return copy;
}

export function kubeNode(name: string, os: string, architecture: string, labels: object = {}): any {
  return {
    metadata: { name, uid: `uid-${name}`, labels: { [OS]: os, [ARCH]: architecture, ...labels } },
    spec: {},
    status: { conditions: [{ type: 'Ready', status: 'True' }] },
  };
}

export const KUBE_NODES = [
  ...['amd64', '386', 'arm64', 'arm', 's390x'].map((architecture) => kubeNode(architecture, 'linux', architecture)),
  ...BUILDS.map((build) => kubeNode(String(build), 'windows', 'amd64', { [BUILD]: `10.0.${build}` })),
];

/** The nodes whose labels satisfy the pod, by Kubernetes' documented rules and with none of the SDK's code. */
export function admitted(object: any, nodes = KUBE_NODES): string[] {
  const fits = ({ metadata: { labels } }: any) => {
    const meets = ({ key, operator, values = [] }: any) =>
      ({
        In: values.includes(labels[key]),
        NotIn: !values.includes(labels[key]),
        Exists: key in labels,
        DoesNotExist: !(key in labels),
      })[operator as string];
    const selected = Object.entries(podOf(object).nodeSelector ?? {}).every(([key, value]) => labels[key] === value);
    const terms = termsOf(object);
    return selected && (!terms || terms.some(({ matchExpressions: all = [] }) => all.length > 0 && all.every(meets)));
  };
  return nodes.filter(fits).map((node) => node.metadata.name);
}
