import * as v from 'valibot';
import { type Cluster, clusterOption, type ReadableCluster } from '../cluster/cluster.js';
import { invalidOption, type PlacementError, RECOVERABLE } from '../errors.js';
import type { FileVariables } from '../files/interpolate.js';
import { fleetOption, platformsSchema, somePlatformsSchema } from '../image/fleet.js';
import { rangeOf } from '../image/platform-set.js';
import type { ImageAnswers, SHARED_OPTION_NAMES, SourceOptions } from '../image/source.js';
import { verifyOption } from '../image/verify-option.js';
import { buildOption, isolationOption } from '../image/windows.js';
import type { FallbackSetting, Settings } from '../placement/settings.js';
import { objectsIn, SCHEDULERS } from '../schedulers/detect.js';
import { fleetNames } from '../schedulers/known-nodes.js';
import { KUBERNETES_OPTIONS, type KubernetesSettings, nodeSelectorSchema } from '../schedulers/kubernetes/settings.js';
import { buildLabelOption } from '../schedulers/swarm/build-label.js';
import { constraintsSchema, SWARM_OPTIONS, type SwarmSettings } from '../schedulers/swarm/settings.js';
import type { CredentialProvider } from '../sources/credentials/provider.js';
import { type ResolveOptions, type ResolveSettings, sourcesOption } from '../sources/resolve.js';
import { isFields, isList, keysOf } from '../util/data.js';
import {
  batchOptions,
  environmentOption,
  flagOption,
  hasMethods,
  keyedBy,
  optionsObject,
  readOption,
  satisfying,
  type Schema,
} from '../util/options.js';
import { type Credentials, credentialsOption, type Login } from './logins.js';

// The one schema of the options that the public functions share. Below api/, there are only typed settings.

/**
 * Where a call that may do I/O looks things up.
 * @group Placing
 */
export interface CallOptions extends LookupOptions {
  /**
   * The cluster to ask for whatever you do not pass: its nodes, the live spec, local builds, RuntimeClasses and pull
   * secrets. {@link swarmCluster} and {@link kubernetesCluster} make one.
   * @defaultValue none, so no cluster is contacted
   */
  cluster?: Cluster | undefined;
}

/**
 * Where to look images up, and with which login.
 * @group Resolving images
 */
export interface LookupOptions extends ResolveOptions {
  /**
   * A login that you already hold, such as dockerode's `authconfig`, or a function that gives logins. It takes the place
   * of a registry client's own logins: a {@link Login} for its own registry, and a function for all.
   * @defaultValue the client's own, which are by default those of `docker login`
   */
  credentials?: CredentialProvider | Login | undefined;
}

/** The options of one call, checked and parsed. */
export interface CallSettings extends Settings, SwarmSettings, KubernetesSettings, ResolveSettings {
  cluster: ReadableCluster | undefined;
  credentials: Credentials;
  previous: unknown;
  images: ImageAnswers | undefined;
  variables: FileVariables;
  filename: string | undefined;
}

const FALLBACK_FIELDS = 'an object with `platforms`, `constraints` or `nodeSelector`';

const assumptionSchema = v.pipe(
  optionsObject({
    platforms: v.optional(platformsSchema),
    constraints: v.optional(constraintsSchema),
    nodeSelector: v.optional(nodeSelectorSchema),
  }),
  v.transform((given) => {
    const filled = Object.entries(given).filter(([, value]) => Object.keys(value ?? {}).length > 0);
    const { platforms, ...rules } = Object.fromEntries(filled) as typeof given;
    return { platforms, rules };
  }),
  v.check(({ platforms, rules }) => platforms !== undefined || keysOf(rules).length > 0, `must be ${FALLBACK_FIELDS}`),
);

const fixedFallbackSchema: Schema<FallbackSetting> = v.lazy((given) =>
  isFields(given)
    ? assumptionSchema
    : v.optional(v.picklist(['unconstrained', 'reject'], `must be 'unconstrained', 'reject', or ${FALLBACK_FIELDS}`)),
);

/** What a function returns can be checked only when it is called. */
const fallbackFunctionSchema: Schema<Settings['fallback']> = v.pipe(
  v.function(),
  v.transform((decide) => (image: string, error: PlacementError) => {
    const result = decide(image, error);
    if (result instanceof Promise)
      throw invalidOption('A `fallback` function must return its result, not a promise.', ['fallback']);
    return readOption(fixedFallbackSchema, result, 'fallback');
  }),
);

const overrideSchema = v.lazy((given) => (given === 'any' ? v.literal('any') : somePlatformsSchema));

/** These name no host to contact and no file to read, so they are safe in a configuration file that we do not trust. */
export const PLACING_OPTIONS = {
  platforms: v.optional(somePlatformsSchema),
  fleet: fleetOption,
  overrides: v.optional(keyedBy(v.string(), overrideSchema, 'an object that maps image globs to lists of platforms')),
  fallback: v.optional(v.lazy((given) => (typeof given === 'function' ? fallbackFunctionSchema : fixedFallbackSchema))),
  fallbackOn: v.optional(
    v.array(v.picklist(RECOVERABLE, `must be one of ${RECOVERABLE.join(', ')}`), 'must be a list of error codes'),
  ),
  pin: v.optional(
    v.union([v.boolean(), v.picklist(['digest-only', 'remove'])], "must be true, false, 'digest-only' or 'remove'"),
  ),
  repin: flagOption,
  allow32BitOn64Bit: flagOption,
  windows: v.optional(
    optionsObject({
      buildLabel: buildLabelOption,
      isolation: isolationOption,
      minimumBuild: v.optional(buildOption),
      extraHostBuilds: v.optional(v.array(buildOption, 'must be a list')),
    }),
  ),
  verify: verifyOption,
  ...SWARM_OPTIONS,
  ...KUBERNETES_OPTIONS,
};

export const objectsSchema = satisfying(
  (given) => isList(given) || isFields(given),
  'a list of objects, as the API returns them',
);

const answersSchema = satisfying<ImageAnswers>(hasMethods('get'), 'the Map from `resolveImages`');

/** Each function that places, resolves, audits or checks takes all of these, so that one object can serve several calls. */
const SHARED_OPTIONS = {
  ...PLACING_OPTIONS,
  ...batchOptions,
  sources: v.optional(sourcesOption),
  credentials: credentialsOption,
  cluster: clusterOption,
  nodes: v.optional(objectsSchema),
  previous: v.optional(
    satisfying((value) => typeof value === 'object' || typeof value === 'string', "a live spec, or a file's content"),
  ),
  images: v.optional(answersSchema),
  env: environmentOption,
  filename: v.optional(v.string('must be a string')),
} satisfies Record<(typeof SHARED_OPTION_NAMES)[number], unknown>;

type Output<T extends v.ObjectEntries> = v.InferOutput<v.ObjectSchema<T, undefined>>;

/** Makes the reader for a function that has options of its own beside the shared ones. */
export function optionsReader<T extends v.ObjectEntries>(
  own: T,
): (options: unknown) => { settings: CallSettings; own: Output<T> } {
  const schema = optionsObject({ ...SHARED_OPTIONS, ...own });
  return (options) => {
    const parsed = readOption(schema, options) as Output<typeof SHARED_OPTIONS> & Output<T>;
    return { settings: withNodes(toSettings(parsed, options as SourceOptions), parsed.nodes), own: parsed };
  };
}

const readShared = optionsReader({});

export function readOptions(options: unknown): CallSettings {
  return readShared(options).settings;
}

/** Adds the cluster's nodes. Without a `fleet`, they also say which entries of an image to verify. */
export function withNodes(given: CallSettings, listed: unknown): CallSettings {
  if (listed === undefined || listed === given.nodes) return given;
  const settings = { ...given, nodes: objectsIn(listed) };
  const fleet = given.fleet ? undefined : fleetNames(SCHEDULERS, settings);
  return fleet ? { ...settings, sourceOptions: { ...given.sourceOptions, fleet } } : settings;
}

function toSettings(parsed: Output<typeof SHARED_OPTIONS>, given: SourceOptions): CallSettings {
  const { overrides = [], windows, pin, repin = false, verify, env = {}, signal } = parsed;
  if (pin === 'remove' && repin)
    throw invalidOption("`pin: 'remove'` drops the digests that `repin` would move. Give one of them.", ['pin']);
  return {
    fallback: parsed.fallback,
    fallbackOn: parsed.fallbackOn ?? [],
    overrides: [...overrides].map(([glob, list]) => ({
      glob,
      compatibility: list === 'any' ? {} : { platforms: list },
    })),
    ranges: parsed.platforms?.map(rangeOf),
    fleet: parsed.fleet,
    pin,
    repin,
    verify: typeof verify === 'object' ? verify.level : verify,
    allow32BitOn64Bit: parsed.allow32BitOn64Bit ?? false,
    isolation: windows?.isolation,
    minimumBuild: windows?.minimumBuild,
    extraBuilds: windows?.extraHostBuilds ?? [],
    buildLabel: windows?.buildLabel,
    existingPlatforms: parsed.existingPlatforms,
    customResources: parsed.customResources ?? new Map(),
    runtimeClasses: parsed.runtimeClasses ?? [],
    tolerate: parsed.tolerate,
    prefer: parsed.prefer,
    sources: parsed.sources,
    credentials: parsed.credentials ?? undefined,
    cluster: parsed.cluster,
    signal,
    onProgress: parsed.onProgress,
    // A source may be the caller's own, so it gets these options as they were written.
    sourceOptions: {
      signal,
      ...(verify !== undefined && { verify: given.verify }),
      ...(given.platforms && { platforms: given.platforms }),
      ...(given.fleet && { fleet: given.fleet }),
    },
    previous: parsed.previous ?? undefined,
    images: parsed.images,
    variables: { inTranslated: env, elsewhere: env },
    filename: parsed.filename,
  };
}
