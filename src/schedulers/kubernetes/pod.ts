import * as v from 'valibot';
import { getIn } from '../../data.js';
import type { FieldPath } from '../../errors.js';
import { type ImageUse, replacedField } from '../../placement/use.js';
import { isNamedPipe } from '../../platform/windows.js';
import { checked, listOf, mapping, optionalMapping, text, textMap } from '../../schema.js';
import { quote } from '../../text.js';
import { type Labels, type Term, termSchema } from './selector.js';
import type { Workload } from './workload.js';

export const TERMS_PATH: FieldPath = [
  'affinity',
  'nodeAffinity',
  'requiredDuringSchedulingIgnoredDuringExecution',
  'nodeSelectorTerms',
];

const imageName = v.pipe(text, v.nonEmpty("an image's name"));
const security = optionalMapping({
  windowsOptions: optionalMapping({ hostProcess: v.nullish(v.boolean('true or false')) }),
});
const containerSchema = mapping({
  name: v.nullish(text),
  image: imageName,
  imagePullPolicy: v.nullish(text),
  securityContext: security,
  command: v.optional(v.unknown()),
  args: v.optional(v.unknown()),
});

const podSchema = mapping({
  containers: v.pipe(listOf(containerSchema), v.nonEmpty('a list of at least one container')),
  initContainers: v.nullish(listOf(containerSchema)),
  volumes: v.nullish(
    listOf(
      mapping({
        name: v.nullish(text),
        image: optionalMapping({ reference: v.nullish(text), pullPolicy: v.nullish(text) }),
        hostPath: optionalMapping({ path: v.nullish(text) }),
      }),
    ),
  ),
  nodeSelector: v.nullish(textMap),
  affinity: optionalMapping({
    nodeAffinity: optionalMapping({
      requiredDuringSchedulingIgnoredDuringExecution: optionalMapping({
        nodeSelectorTerms: v.pipe(listOf(termSchema), v.nonEmpty('a list of at least one term')),
      }),
    }),
  }),
  os: optionalMapping({ name: v.picklist(['linux', 'windows'], 'linux or windows') }),
  runtimeClassName: v.nullish(text),
  securityContext: security,
});

const metadataSchema = optionalMapping({ annotations: optionalMapping({}) });

/** A container or a volume that names an image. */
export interface PodImage extends ImageUse {
  usedBy: string;
  pullPolicyPath: FieldPath;
  pullPolicy: string | undefined;
}

/** The parts of a pod spec that bear on placement. */
export interface Pod {
  images: PodImage[];
  nodeSelector: Labels;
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
  const images: PodImage[] = [];
  for (const field of ['containers', 'initContainers'] as const) {
    pod[field]?.forEach(({ name, image, imagePullPolicy, securityContext, command, args }, at) => {
      images.push({
        image,
        usedBy: `${field === 'containers' ? '' : 'init '}container ${name ? quote(name) : at}`,
        path: [...podPath, field, at, 'image'],
        pullPolicyPath: [...podPath, field, at, 'imagePullPolicy'],
        pullPolicy: imagePullPolicy ?? undefined,
        replaces: replacedField(command, args),
        hostProcess: securityContext?.windowsOptions?.hostProcess ?? hostProcess,
      });
    });
  }
  pod.volumes?.forEach(({ name, image }, at) => {
    if (!image?.reference) return;
    images.push({
      image: image.reference,
      usedBy: `volume ${name ? quote(name) : at}`,
      path: [...podPath, 'volumes', at, 'image', 'reference'],
      pullPolicyPath: [...podPath, 'volumes', at, 'image', 'pullPolicy'],
      pullPolicy: image.pullPolicy ?? undefined,
      mounted: true,
    });
  });
  return {
    images,
    nodeSelector: pod.nodeSelector ?? {},
    terms: pod.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [],
    os: pod.os?.name,
    runtimeClassName: pod.runtimeClassName ?? undefined,
    mountsNamedPipe: pod.volumes?.some(({ hostPath }) => isNamedPipe(hostPath?.path)) ?? false,
  };
}
