import * as v from 'valibot';
import { type FieldPath, invalidSpec } from '../../errors.js';
import { isNamedPipe, type Isolation } from '../../image/windows.js';
import { type OwnCommand, ownCommand } from '../../image/own-command.js';
import { getIn, isFields, listIn, textIn } from '../../util/data.js';
import { checked, listOf, mapping, optionalMapping, text } from '../../util/schema.js';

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
const REMOTE_PATH: FieldPath = ['TaskTemplate', 'PluginSpec', 'Remote'];
export const CONSTRAINTS_PATH: FieldPath = ['TaskTemplate', 'Placement', 'Constraints'];
export const PLATFORMS_PATH: FieldPath = ['TaskTemplate', 'Placement', 'Platforms'];

/** The parts of a spec that bear on placement. */
export interface Service {
  /** Empty if there is none, as in a network attachment. */
  image: string;
  imagePath: FieldPath;
  command: OwnCommand | undefined;
  constraints: readonly string[];
  platforms: readonly SwarmPlatform[];
  isGlobal: boolean;
  isJob: boolean;
  isFromStack: boolean;
  isolation: Isolation | undefined;
  mountsNamedPipe: boolean;
  mountsUnixPath: boolean;
}

/** The fields that we write, and those on the way to them. */
const WRITTEN_FIELDS = [['Labels'], IMAGE_PATH, REMOTE_PATH, CONSTRAINTS_PATH, PLATFORMS_PATH];

export function readService(spec: unknown, path: FieldPath = []): Service {
  const { Labels, TaskTemplate } = checked(serviceSchema, spec, path);
  const { ContainerSpec, PluginSpec, Placement } = TaskTemplate ?? {};
  const platforms = Placement?.Platforms ?? [];
  const entryFields = platforms.flatMap((_, at) => ['OS', 'Architecture'].map((name) => [...PLATFORMS_PATH, at, name]));
  for (const field of [...WRITTEN_FIELDS, ...entryFields]) checkSpelling(spec, field, path);

  const mode = inAnyCase(spec, 'Mode');
  const isolation = lowerCase(inAnyCase(ContainerSpec, 'Isolation'));
  const mounts = listIn(inAnyCase(ContainerSpec, 'Mounts'), []).map((mount) => ({
    type: lowerCase(inAnyCase(mount, 'Type')) ?? 'bind',
    source: lowerCase(inAnyCase(mount, 'Source')),
  }));
  const isPlugin = !ContainerSpec?.Image && PluginSpec;
  return {
    image: (isPlugin ? PluginSpec.Remote : ContainerSpec?.Image) ?? '',
    imagePath: isPlugin ? REMOTE_PATH : IMAGE_PATH,
    command: commandOf(ContainerSpec),
    constraints: Placement?.Constraints ?? [],
    platforms,
    isGlobal: Boolean(inAnyCase(mode, 'Global') ?? inAnyCase(mode, 'GlobalJob')),
    isJob: Boolean(inAnyCase(mode, 'ReplicatedJob') ?? inAnyCase(mode, 'GlobalJob')),
    isFromStack: 'com.docker.stack.image' in (Labels ?? {}),
    isolation: isolation === 'process' || isolation === 'hyperv' ? isolation : undefined,
    mountsNamedPipe: mounts.some(({ type, source }) => type === 'npipe' || isNamedPipe(source)),
    mountsUnixPath: mounts.some(({ type, source }) => type === 'tmpfs' || (type === 'bind' && isUnixPath(source))),
  };
}

function commandOf(container: unknown): OwnCommand | undefined {
  const itemsOf = (name: string): readonly unknown[] => listIn(inAnyCase(container, name), []);
  return ownCommand(inAnyCase(container, 'Command'), inAnyCase(container, 'Args'), () => ({
    searchPath: itemsOf('Env')
      .flatMap((variable) => /^PATH=(.*)/s.exec(textIn(variable, []) ?? '')?.[1] ?? [])
      .at(-1),
    workingDir: textIn(inAnyCase(container, 'Dir'), []),
    mounts: [
      ...itemsOf('Mounts').map((mount) => inAnyCase(mount, 'Target')),
      ...itemsOf('Configs').map((config) => inAnyCase(inAnyCase(config, 'File'), 'Name')),
    ].filter((path) => typeof path === 'string'),
  }));
}

/** A path that starts with two slashes is a Windows share or pipe. */
export function isUnixPath(path = ''): boolean {
  return /^\/(?!\/)/.test(path);
}

function lowerCase(value: unknown): string | undefined {
  return typeof value === 'string' ? value.toLowerCase() : undefined;
}

/** The key that differs from `name` only in case, if there is one. Docker takes `image` for `Image`. */
export function otherSpelling(fields: unknown, name: string): string | undefined {
  const isOther = (key: string): boolean =>
    key.length === name.length && key !== name && key.toLowerCase() === name.toLowerCase();
  return isFields(fields) ? Object.keys(fields).find((key) => isOther(key) && fields[key] !== undefined) : undefined;
}

export function inAnyCase(fields: unknown, name: string): unknown {
  return getIn(fields, [name]) ?? getIn(fields, [otherSpelling(fields, name) ?? name]);
}

/** Writing a field beside its other spelling would give Docker two values, and it would drop one. */
function checkSpelling(spec: unknown, field: FieldPath, at: FieldPath): void {
  let value = spec;
  field.forEach((name, depth) => {
    const other = typeof name === 'string' ? otherSpelling(value, name) : undefined;
    if (other)
      throw invalidSpec([...at, ...field.slice(0, depth), other], `must be spelled ${name}, as in the Engine API`);
    value = getIn(value, [name]);
  });
}
