import type { FieldPath } from '../../errors.js';
import { getIn, listIn, uniqueBy } from '../../util/data.js';
import { checked, mapping } from '../../util/schema.js';
import type { CustomResource } from '../options.js';
import type { Unit } from '../scheduler.js';
import type { Gap, KnownPod } from './custom-kinds.js';
import {
  type Described,
  describedKind,
  expandPattern,
  type FindSettings,
  gapsIn,
  hasWildcard,
  isTurnedOff,
  type Match,
  stepsOf,
} from './custom-resources.js';
import { BUILT_IN_TEMPLATES, qualifiedKind, TEMPLATE } from './kind.js';

/**
 * The fields of a Kubernetes object that we need. The types of `@kubernetes/client-node` fit, as does plain JSON.
 * @group Placing
 */
export interface KubernetesObjectLike {
  /** The API group and version. */
  readonly apiVersion?: string | undefined;
  /** The kind. Without it, the object's shape decides. */
  readonly kind?: string | undefined;
  /** The object's metadata. */
  readonly metadata?: object | null | undefined;
  /** The object's spec. */
  readonly spec?: unknown;
}

/**
 * A pod spec on its own.
 * @group Placing
 */
export interface PodSpecLike {
  /** The pod's containers. */
  readonly containers: readonly object[];
}

/** Where an object keeps one pod. */
export interface Workload {
  /** As `qualifiedKind` gives it; empty for a bare pod spec. */
  kind: string;
  /** The pod spec. For a pod with no template, the object that describes it. */
  podPath: FieldPath;
  /** False for a pod with no template. */
  hasPodSpec: boolean;
  /** The metadata that takes our record: the template's, else the object's. A bare pod spec has none. */
  metadataPath: FieldPath | undefined;
  /** Fields that name images, beside those of a pod spec. */
  imagePaths: readonly FieldPath[];
  affinityPath: FieldPath;
  tolerationsPath: FieldPath | undefined;
  selectorPath: FieldPath | undefined;
  /** The selector is not this pod's alone, so we only read it. */
  sharesSelector?: boolean;
  part?: Unit['part'];
  /** The caller's own description of the kind, if there is one. */
  described?: CustomResource | undefined;
  /** The caller asked for this kind in `customResources`. */
  isRequested?: boolean;
  /** It should get no affinity, so its images count only if we have placed it before. */
  leftAlone?: Gap['leftAlone'];
}

const objectSchema = mapping({});

export function findWorkloads(object: unknown, at: FieldPath, settings: FindSettings): Workload[] {
  checked(objectSchema, object, at);
  if (typeof getIn(object, ['kind']) !== 'string' && getIn(object, ['containers']) !== undefined)
    return [podSpecAt('', [], undefined)];
  const kind = qualifiedKind(object);
  if (kind === undefined) return [];
  const builtIn = BUILT_IN_TEMPLATES.get(kind);
  if (builtIn) return [templateAt(kind, builtIn)];
  if (isTurnedOff(kind, settings)) return [];
  const described = describedKind(kind, settings);
  if (described) return describedWorkloads(object, kind, described, at);
  // Most operators follow the built-in kinds, so a template here needs no description.
  return namesImage(object, TEMPLATE) ? [templateAt(kind, TEMPLATE)] : [];
}

export function isCustom({ kind }: Workload): boolean {
  return kind !== '' && !BUILT_IN_TEMPLATES.has(kind);
}

/** A custom resource's template may name no image, because its operator fills one in. */
function namesImage(object: unknown, template: FieldPath): boolean {
  return listIn(object, [...template, 'spec', 'containers']).some((one) => getIn(one, ['image']));
}

function templateAt(kind: string, template: FieldPath): Workload {
  return podSpecAt(kind, [...template, 'spec'], [...template, 'metadata']);
}

function podSpecAt(kind: string, podPath: FieldPath, metadataPath: FieldPath | undefined): Workload {
  return {
    kind,
    podPath,
    hasPodSpec: true,
    metadataPath,
    imagePaths: [],
    affinityPath: [...podPath, 'affinity'],
    tolerationsPath: [...podPath, 'tolerations'],
    selectorPath: [...podPath, 'nodeSelector'],
  };
}

function describedWorkloads(
  object: unknown,
  kind: string,
  { description, isOwn, isRequested }: Described,
  at: FieldPath,
): Workload[] {
  const { templates = [], pods = [], sidecar } = description;
  const patterns = [...templates, ...pods.map((pod) => pod.at)];
  const mayHaveSeveral = patterns.length > 1 || patterns.some(hasWildcard);
  const leftAlone = isOwn ? undefined : gapsIn(object, kind).find((gap) => gap.leftAlone)?.leftAlone;
  const located = (workload: Workload, { path, names }: Match): Workload => ({
    ...workload,
    part: mayHaveSeveral ? { path, key: names.join('.') } : undefined,
    described: isOwn ? description : undefined,
    isRequested,
    leftAlone: isRequested && leftAlone === 'unless requested' ? undefined : leftAlone,
  });
  const hasSidecar = sidecar !== undefined && getIn(object, stepsOf(sidecar.when)) === true;
  const sidecarPaths = hasSidecar ? expandPattern(object, sidecar.image, at).map(({ path }) => path) : [];

  const fromTemplates = templates.flatMap((pattern, position) =>
    expandPattern(object, pattern, at)
      .filter(({ path }) => getIn(object, [...path, 'spec']))
      .map((match) =>
        located({ ...templateAt(kind, match.path), imagePaths: position === 0 ? sidecarPaths : [] }, match),
      ),
  );
  const fromFields = pods.flatMap((pod: KnownPod) =>
    expandPattern(object, pod.at, at)
      .filter(({ path }) => !pod.unread?.some((field) => getIn(object, [...path, ...stepsOf(field)])))
      .map((match) => located(podInFields(object, kind, pod, match.path, at), match)),
  );
  return uniqueBy([...fromTemplates, ...fromFields], ({ affinityPath }) => JSON.stringify(affinityPath));
}

function podInFields(object: unknown, kind: string, pod: KnownPod, podPath: FieldPath, at: FieldPath): Workload {
  const inPod = (path: string): FieldPath => [...podPath, ...stepsOf(path)];
  const expand = (pattern: string | undefined): Match[] => (pattern ? expandPattern(object, pattern, at, podPath) : []);
  const [main = [], ...others] = pod.images.map((pattern) =>
    expand(pod.replacedBy?.[pattern]).length > 0 ? [] : expand(pattern),
  );
  const inherited = main.length === 0 && pod.defaultImage ? expandPattern(object, pod.defaultImage, at) : [];
  const shared = pod.sharedSelector === undefined ? undefined : stepsOf(pod.sharedSelector);
  const sharesSelector = shared !== undefined && Object.keys(getIn(object, shared) ?? {}).length > 0;
  return {
    kind,
    podPath,
    hasPodSpec: false,
    metadataPath: ['metadata'],
    imagePaths: [main, inherited, ...others].flat().map(({ path }) => path),
    affinityPath: inPod(pod.affinity),
    tolerationsPath: pod.tolerations === undefined ? undefined : inPod(pod.tolerations),
    selectorPath: sharesSelector ? shared : pod.nodeSelector === undefined ? undefined : inPod(pod.nodeSelector),
    sharesSelector,
  };
}
