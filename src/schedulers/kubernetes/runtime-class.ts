import * as v from 'valibot';
import { hasCode, invalidOption, type Warning } from '../../errors.js';
import { buildOption, formatBuild, type Isolation, isolationOption } from '../../image/windows.js';
import { getIn, isList, jsonCopy } from '../../util/data.js';
import { optionsObject, readOption, satisfying } from '../../util/options.js';
import { checked, mapping, optionalMapping, text, textMap } from '../../util/schema.js';
import { quote } from '../../util/text.js';
import type { RuntimeClassScheduling } from '../result.js';
import { BUILD_LABEL, OS_LABEL } from './selector.js';
import { tolerationsSchema, WINDOWS_TOLERATIONS } from './taints.js';

/**
 * The fields of a RuntimeClass that we need.
 * @group Windows
 */
export interface RuntimeClassLike {
  /** Its name, and the annotation that gives its isolation. */
  readonly metadata?: object | undefined;
  /** The runtime handler. Without the annotation, `hyperv`, `hypervisor` or `process` in it gives the isolation. */
  readonly handler: string;
  /** What it adds to each of its pods. */
  readonly scheduling?: RuntimeClassScheduling | undefined;
}

/**
 * How {@link windowsRuntimeClass} writes its class.
 * @group Windows
 */
export interface WindowsRuntimeClassOptions {
  /**
   * The isolation of its pods.
   * @defaultValue `'process'`
   */
  isolation?: Isolation | undefined;
  /**
   * Its name.
   * @defaultValue `windows-<build>`, with `-hyperv` added for Hyper-V
   */
  name?: string | undefined;
  /**
   * The runtime's name in the nodes' containerd configuration.
   * @defaultValue `'runhcs-wcow-process'`, or `'runhcs-wcow-hypervisor'` for Hyper-V
   */
  handler?: string | undefined;
}

/**
 * A RuntimeClass, ready to apply.
 * @group Windows
 */
export interface WindowsRuntimeClass {
  /** The API version. */
  apiVersion: 'node.k8s.io/v1';
  /** The kind. */
  kind: 'RuntimeClass';
  /** Its name, and its isolation as an annotation. */
  metadata: Record<'name', string> & Record<'annotations', Record<string, string>>;
  /** The runtime handler. */
  handler: string;
  /** The selector for its Windows build, and tolerations for the usual Windows taints. */
  scheduling: Record<'nodeSelector', Record<string, string>> &
    Record<'tolerations', Record<'key' | 'operator' | 'value' | 'effect', string>[]>;
}

const ISOLATION_ANNOTATION = 'image-placement/isolation';
const DNS_LABEL = '[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?';

const matching = (pattern: string, description: string): v.GenericSchema<unknown, string | undefined> =>
  v.optional(
    satisfying<string>(
      (value) => typeof value === 'string' && new RegExp(`^(?!.{254})${pattern}$`).test(value),
      description,
    ),
  );
const optionsSchema = optionsObject({
  isolation: isolationOption,
  name: matching(`${DNS_LABEL}(?:\\.${DNS_LABEL})*`, 'a DNS name: lower-case letters, digits, "-" and "."'),
  handler: matching(DNS_LABEL, 'a DNS label: up to 63 lower-case letters, digits and "-"'),
});

/**
 * Writes a RuntimeClass that sends its pods to the nodes of one Windows release.
 * @param release - The nodes' release or build, such as `'ltsc2022'`.
 * @example A Windows pod
 * {@includeCode ../../../examples/windows-workload.ts}
 * @group Windows
 */
export function windowsRuntimeClass(release: string, options: WindowsRuntimeClassOptions = {}): WindowsRuntimeClass {
  const given = readOption(optionsSchema, options);
  const build = readOption(buildOption, release, 'release');
  const {
    isolation = 'process',
    name = `windows-${build}${isolation === 'hyperv' ? '-hyperv' : ''}`,
    handler = isolation === 'hyperv' ? 'runhcs-wcow-hypervisor' : 'runhcs-wcow-process',
  } = given;
  return {
    apiVersion: 'node.k8s.io/v1',
    kind: 'RuntimeClass',
    metadata: { name, annotations: { [ISOLATION_ANNOTATION]: isolation } },
    handler,
    scheduling: {
      nodeSelector: { [OS_LABEL]: 'windows', [BUILD_LABEL]: formatBuild(build) },
      tolerations: jsonCopy(WINDOWS_TOLERATIONS),
    },
  };
}

const classSchema = mapping({
  handler: v.nullish(text),
  scheduling: optionalMapping({ nodeSelector: v.nullish(textMap), tolerations: tolerationsSchema }),
});

export interface RuntimeClass {
  isolation: Isolation | undefined;
  scheduling: RuntimeClassScheduling;
}

export const runtimeClassesSchema = v.pipe(
  satisfying<readonly RuntimeClassLike[]>(
    isList,
    'a list of RuntimeClass objects, such as the `items` of a RuntimeClassList',
  ),
  v.transform((classes) => {
    classes.forEach(readRuntimeClass);
    return classes;
  }),
);

/** The RuntimeClasses among these objects, last first: of two with one name, `kubectl apply` leaves the last. */
export function runtimeClassesIn(objects: readonly unknown[]): RuntimeClassLike[] {
  return objects.filter((object) => getIn(object, ['kind']) === 'RuntimeClass').reverse() as RuntimeClassLike[];
}

export function unknownRuntimeClass(
  name: string,
  effect = 'its selector and tolerations were not taken into account',
): Warning {
  const message = `The RuntimeClass ${quote(name)} was not given in \`runtimeClasses\`, so ${effect}. Give the cluster's RuntimeClasses there.`;
  return { code: 'UNKNOWN_RUNTIME_CLASS', message };
}

export function findRuntimeClass(name: string, classes: readonly RuntimeClassLike[]): RuntimeClass | undefined {
  const at = classes.findIndex((candidate) => getIn(candidate, ['metadata', 'name']) === name);
  return at < 0 ? undefined : readRuntimeClass(classes[at], at);
}

function readRuntimeClass(object: unknown, at: number): RuntimeClass {
  try {
    const { handler, scheduling } = checked(classSchema, object, ['runtimeClasses', at]);
    const hint = [getIn(object, ['metadata', 'annotations', ISOLATION_ANNOTATION]), handler].find(Boolean);
    const [isolation] = typeof hint === 'string' ? (/hyperv|process/.exec(hint.replaceAll('-', '')) ?? []) : [];
    return {
      isolation: isolation as Isolation | undefined,
      scheduling: jsonCopy(scheduling ?? {}) as RuntimeClassScheduling,
    };
  } catch (error) {
    throw hasCode(error, 'INVALID_SPEC') ? invalidOption(error.message, error.path) : error;
  }
}
