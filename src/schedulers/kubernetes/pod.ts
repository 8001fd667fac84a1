import * as v from 'valibot';
import type { FieldPath } from '../../errors.js';
import { getIn } from '../../paths.js';
import { isNamedPipe } from '../../platform/windows.js';
import { checked, listOf, mapping, text, textMap } from '../../schema.js';
import { quote } from '../../text.js';
import { type Term, termSchema } from './selector.js';
import type { Workload } from './workload.js';

export const TERMS_PATH: FieldPath = [
  'affinity',
  'nodeAffinity',
  'requiredDuringSchedulingIgnoredDuringExecution',
  'nodeSelectorTerms',
];

const imageName = v.pipe(text, v.nonEmpty("an image's name"));
const security = v.nullish(
  mapping({ windowsOptions: v.nullish(mapping({ hostProcess: v.nullish(v.boolean('true or false')) })) }),
);
const containerSchema = mapping({
  name: v.nullish(text),
  image: imageName,
  imagePullPolicy: v.nullish(text),
  securityContext: security,
});

const podSchema = mapping({
  containers: v.pipe(listOf(containerSchema), v.nonEmpty('a list of at least one container')),
  initContainers: v.nullish(listOf(containerSchema)),
  volumes: v.nullish(
    listOf(
      mapping({
        name: v.nullish(text),
        image: v.nullish(mapping({ reference: v.nullish(text), pullPolicy: v.nullish(text) })),
        hostPath: v.nullish(mapping({ path: v.nullish(text) })),
      }),
    ),
  ),
  nodeSelector: v.nullish(textMap),
  affinity: v.nullish(
    mapping({
      nodeAffinity: v.nullish(
        mapping({
          requiredDuringSchedulingIgnoredDuringExecution: v.nullish(
            mapping({ nodeSelectorTerms: v.pipe(listOf(termSchema), v.nonEmpty('a list of at least one term')) }),
          ),
        }),
      ),
    }),
  ),
  os: v.nullish(mapping({ name: v.picklist(['linux', 'windows'], 'linux or windows') })),
  runtimeClassName: v.nullish(text),
  securityContext: security,
});

const metadataSchema = v.nullish(mapping({ annotations: v.nullish(mapping({})) }));

/** A container or a volume that names an image. */
export interface Slot {
  image: string;
  /** For messages. */
  user: string;
  /** From the pod spec. */
  imagePath: FieldPath;
  pullPolicyPath: FieldPath;
  pullPolicy: string | undefined;
  mounted: boolean;
  hostProcess: boolean;
}

/** The parts of a pod spec that bear on placement. */
export interface Pod {
  slots: Slot[];
  nodeSelector: Readonly<Record<string, string>>;
  terms: readonly Term[];
  os: string | undefined;
  runtimeClassName: string | undefined;
  mountsNamedPipe: boolean;
}

export function readPod(object: unknown, { podPath, metadataPath }: Workload, path: FieldPath = []): Pod {
  const pod = checked(podSchema, getIn(object, podPath), [...path, ...podPath]);
  for (const at of metadataPath ? [metadataPath, ['metadata']] : []) {
    checked(metadataSchema, getIn(object, at), [...path, ...at]);
  }
  const hostProcess = pod.securityContext?.windowsOptions?.hostProcess ?? false;
  const slots: Slot[] = [];
  for (const field of ['containers', 'initContainers'] as const) {
    pod[field]?.forEach(({ name, image, imagePullPolicy, securityContext }, at) => {
      slots.push({
        image,
        user: `${field === 'containers' ? '' : 'init '}container ${name ? quote(name) : at}`,
        imagePath: [field, at, 'image'],
        pullPolicyPath: [field, at, 'imagePullPolicy'],
        pullPolicy: imagePullPolicy ?? undefined,
        mounted: false,
        hostProcess: securityContext?.windowsOptions?.hostProcess ?? hostProcess,
      });
    });
  }
  pod.volumes?.forEach(({ name, image }, at) => {
    if (!image?.reference) return;
    slots.push({
      image: image.reference,
      user: `volume ${name ? quote(name) : at}`,
      imagePath: ['volumes', at, 'image', 'reference'],
      pullPolicyPath: ['volumes', at, 'image', 'pullPolicy'],
      pullPolicy: image.pullPolicy ?? undefined,
      mounted: true,
      hostProcess: false,
    });
  });
  return {
    slots,
    nodeSelector: pod.nodeSelector ?? {},
    terms: pod.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [],
    os: pod.os?.name,
    runtimeClassName: pod.runtimeClassName ?? undefined,
    mountsNamedPipe: pod.volumes?.some(({ hostPath }) => isNamedPipe(hostPath?.path)) ?? false,
  };
}
