import * as v from 'valibot';
import type { FieldPath } from '../../errors.js';
import { isNamedPipe, type Isolation } from '../../image/windows.js';
import { type ImageUse, replacedField } from '../../placement/identity.js';
import { getIn } from '../../util/data.js';
import { checked, listOf, mapping, optionalMapping, text } from '../../util/schema.js';
import { refuseKinds } from '../kind.js';

/**
 * The fields of a Swarm `ServiceSpec` that we need. dockerode's type fits, as does the Engine API's JSON.
 * @group Placing
 */
export interface SwarmServiceLike {
  /** The service's name. */
  readonly Name?: string | undefined;
  /** The service's labels, where our record goes. */
  readonly Labels?: object | null | undefined;
  /** Replicated, global, or a job. */
  readonly Mode?: object | null | undefined;
  /** The container or plugin, and its placement. */
  readonly TaskTemplate?: object | null | undefined;
}

export const isolationSchema: v.GenericSchema<string> = v.pipe(
  text,
  v.regex(/^(|default|process|hyperv)$/i, 'default, process or hyperv'),
);

const platformSchema = mapping({ Architecture: v.nullish(text), OS: v.nullish(text) });

const serviceSchema = mapping({
  Labels: optionalMapping({}),
  Mode: optionalMapping({ Global: v.nullish(v.unknown()), GlobalJob: v.nullish(v.unknown()) }),
  TaskTemplate: optionalMapping({
    ContainerSpec: optionalMapping({
      Image: v.nullish(text),
      Isolation: v.nullish(isolationSchema),
      Mounts: v.nullish(listOf(mapping({ Type: v.nullish(text), Source: v.nullish(text) }))),
    }),
    PluginSpec: optionalMapping({ Remote: v.nullish(text) }),
    Placement: optionalMapping({ Constraints: v.nullish(listOf(text)), Platforms: v.nullish(listOf(platformSchema)) }),
  }),
});

export type SwarmPlatform = v.InferOutput<typeof platformSchema>;

export const IMAGE_PATH: FieldPath = ['TaskTemplate', 'ContainerSpec', 'Image'];
export const CONSTRAINTS_PATH: FieldPath = ['TaskTemplate', 'Placement', 'Constraints'];
export const PLATFORMS_PATH: FieldPath = ['TaskTemplate', 'Placement', 'Platforms'];

/** The parts of a spec that bear on placement. */
export interface Service {
  /** Empty if there is none, as in a network attachment. */
  image: string;
  imagePath: FieldPath;
  replaces: ImageUse['replaces'];
  constraints: readonly string[];
  platforms: readonly SwarmPlatform[];
  isGlobal: boolean;
  isFromStack: boolean;
  isolation: Isolation | undefined;
  mountsNamedPipe: boolean;
}

export function readService(spec: unknown, path: FieldPath = []): Service {
  const { Labels, Mode, TaskTemplate } = checked(serviceSchema, spec, path);
  if (!TaskTemplate) refuseKinds(['inspected service', 'kubernetes'], spec, path);
  const { ContainerSpec, PluginSpec, Placement } = TaskTemplate ?? {};
  const isolation = ContainerSpec?.Isolation?.toLowerCase();
  const isPlugin = !ContainerSpec?.Image && PluginSpec;
  return {
    image: (isPlugin ? PluginSpec.Remote : ContainerSpec?.Image) ?? '',
    imagePath: isPlugin ? ['TaskTemplate', 'PluginSpec', 'Remote'] : IMAGE_PATH,
    replaces: replacedField(getIn(ContainerSpec, ['Command']), getIn(ContainerSpec, ['Args'])),
    constraints: Placement?.Constraints ?? [],
    platforms: Placement?.Platforms ?? [],
    isGlobal: Boolean(Mode?.Global ?? Mode?.GlobalJob),
    isFromStack: 'com.docker.stack.image' in (Labels ?? {}),
    isolation: isolation === 'process' || isolation === 'hyperv' ? isolation : undefined,
    mountsNamedPipe:
      ContainerSpec?.Mounts?.some(({ Type, Source }) => Type?.toLowerCase() === 'npipe' || isNamedPipe(Source)) ??
      false,
  };
}
