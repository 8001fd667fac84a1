import { isList } from '../../data.js';
import { hasCode, invalidOption, type Warning } from '../../errors.js';
import { removeIn, setIn } from '../../paths.js';
import type { ImageUse } from '../../placement/decide.js';
import { type Plan, planPlacement, report, type Restriction, restrictTo, unseenLevels } from '../../placement/plan.js';
import {
  type Basis,
  checkOptionNames,
  readSettings,
  type SchedulerTraits,
  type Settings,
} from '../../placement/settings.js';
import { NAMED_PIPE_BUILD } from '../../platform/windows.js';
import type { PlacementOptions, ResolvedImagesOption, SwarmWindowsOptions } from '../options.js';
import { type Placed, unplaced } from '../result.js';
import { buildConstraints, checkBuildLabel, DEFAULT_BUILD_LABEL } from './build-label.js';
import { type Constraint, OS_KEY, OS_VERSION_KEY } from './constraint.js';
import { platformsRestriction, toSwarmPlatform, userPlatforms } from './existing-platforms.js';
import { platformsFor, platformText } from './machines.js';
import { platformConstraints } from './platform-constraints.js';
import {
  formatRecord,
  readServiceRecord,
  RECORD_PATH,
  recordedTag,
  rememberRecord,
  rememberRunning,
  undoConstraints,
} from './record.js';
import { CONSTRAINTS_PATH, PLATFORMS_PATH, readService, type Service, type SwarmServiceLike } from './service.js';
import { readConstraint, restrictionOf, unknownKeyWarnings } from './user-constraints.js';
import { keepOrder, mergeConstraints } from './write-constraints.js';

/**
 * How to place a Swarm service.
 * @group Placing
 */
export interface ServiceOptions<T> extends PlacementOptions {
  /**
   * The live spec, for tools that build each update afresh. During an outage its placement and its pin are kept.
   * @defaultValue none
   */
  previous?: T | undefined;
  /**
   * What to do with `Placement.Platforms` that we did not write: take them as yours, or as the Docker CLI's.
   * @defaultValue `'narrow'`
   */
  existingPlatforms?: 'narrow' | 'replace' | undefined;
  /**
   * How Windows builds are matched.
   * @defaultValue `{}`
   */
  windows?: SwarmWindowsOptions | undefined;
}

type SyncOptions = ServiceOptions<unknown> & ResolvedImagesOption;

const SERVICE: SchedulerTraits = {
  defaultPin: 'live',
  fallbackField: 'constraints',
  readFallbackField(value) {
    if (!isList(value) || !value.every((text) => typeof text === 'string'))
      throw invalidOption('Give a list of strings.');
    try {
      constraintsOf({ constraints: value });
    } catch (error) {
      throw hasCode(error, 'INVALID_SPEC') ? invalidOption(error.message) : error;
    }
    return value.length > 0 ? { constraints: value } : undefined;
  },
};

const NAMED_PIPE = restrictTo([{ os: 'windows', minBuild: NAMED_PIPE_BUILD }], () => 'the named-pipe mount');

/**
 * {@link placeService} for images that are already resolved. It is pure: no I/O, and the same input gives the same output.
 * @example
 * {@includeCode ../../../examples/place-batch.ts}
 * @group Placing
 */
export function placeServiceSync<T extends SwarmServiceLike>(
  spec: T,
  options: ServiceOptions<NoInfer<T>> & ResolvedImagesOption,
): Placed<T> {
  checkOptionNames(options);
  return place(spec, options, false);
}

/** For a service of a stack file, which can carry constraints but no `Platforms`. */
export function placeStackService<T extends SwarmServiceLike>(spec: T, options: SyncOptions): Placed<T> {
  return place(spec, { ...options, pin: options.pin ?? false }, true);
}

export function serviceImages(spec: unknown): ImageUse[] {
  const { image } = readService(spec);
  return image ? [{ image, recordedTag: recordedTag(image, readServiceRecord(spec, [])) }] : [];
}

export function readServiceSettings(options: ServiceOptions<unknown>): Settings & { buildLabel: string | undefined } {
  if (![undefined, 'narrow', 'replace'].includes(options.existingPlatforms)) {
    throw invalidOption("`existingPlatforms` must be 'narrow' or 'replace'.");
  }
  return { ...readSettings(options, SERVICE), buildLabel: checkBuildLabel(options.windows?.buildLabel) };
}

function place<T>(input: T, options: SyncOptions, constraintsOnly: boolean): Placed<T> {
  const service = readService(input);
  const { image } = service;
  if (!image) return unplaced(input);
  const settings = readServiceSettings(options);
  const warnings: Warning[] = [];
  const record = readServiceRecord(input, warnings);
  const previous = options.previous ? readService(options.previous, ['previous']) : undefined;
  const running = previous ? rememberRunning(previous.image, readServiceRecord(options.previous, warnings)) : [];

  const user = undoConstraints(service.constraints, record).map(({ text, at }) =>
    readConstraint(text, [...CONSTRAINTS_PATH, at]),
  );
  const ownPlatforms = options.existingPlatforms === 'replace' ? [] : userPlatforms(service, record);
  const restrictionsOf = (constraints: readonly Constraint[]): Restriction[] =>
    constraints.flatMap((constraint) => restrictionOf(constraint, settings.buildLabel) ?? []);
  const plan = planPlacement({
    uses: [{ image, recordedTag: recordedTag(image, record) }],
    answers: options.images,
    history: [...running, ...rememberRecord(record)],
    settings,
    isolation: service.isolation ?? settings.isolation ?? 'process',
    own: [
      ...restrictionsOf(user),
      ...(service.mountsNamedPipe ? [NAMED_PIPE] : []),
      ...(ownPlatforms.length > 0 ? [platformsRestriction(ownPlatforms)] : []),
    ],
    restrictionsOf: (basis) => restrictionsOf(constraintsOf(basis)),
  });

  const written = write(input, plan, { service, previous, user, ownPlatforms, settings, constraintsOnly });
  const { buildLabel } = written;
  return report(input, written.spec, plan, {
    warnings: [...warnings, ...written.warnings],
    requirements: buildLabel === undefined ? {} : { buildLabel },
  });
}

interface Context {
  service: Service;
  previous: Service | undefined;
  user: readonly Constraint[];
  ownPlatforms: readonly string[];
  settings: ReturnType<typeof readServiceSettings>;
  constraintsOnly: boolean;
}

function write<T>(
  input: T,
  { hosts, decisions }: Plan,
  { service, previous, user, ownPlatforms, settings, constraintsOnly }: Context,
): { spec: T; warnings: Warning[]; buildLabel: string | undefined } {
  const fallback = decisions.flatMap(({ basis }) => constraintsOf(basis));
  const namesBuild = [...user, ...fallback].some(({ key }) => key === OS_VERSION_KEY);
  const buildLabel = settings.buildLabel ?? (namesBuild ? DEFAULT_BUILD_LABEL : undefined);

  const exact = constraintsOnly ? undefined : platformsFor(hosts);
  // Swarm picks the nodes of a global service by constraints alone, and leaves a task pending on each unfit one.
  const platform =
    !exact || service.isGlobal
      ? platformConstraints(hosts)
      : { constraints: namesBuild ? [`${OS_KEY}==windows`] : [], warnings: [] };
  const build = buildConstraints(hosts, buildLabel, settings);
  const merged = mergeConstraints({ user, fallback, platform: platform.constraints, build: build.constraints }, hosts);
  const constraints = keepOrder(merged.constraints, [service.constraints, previous?.constraints ?? []]);
  const platforms = exact ?? ownPlatforms.map(toSwarmPlatform);

  let spec = input;
  const lists = [
    [CONSTRAINTS_PATH, constraints, service.constraints],
    [PLATFORMS_PATH, platforms, service.platforms],
  ] as const;
  for (const [path, wanted, current] of lists) {
    if (wanted.length > 0) spec = setIn(spec, path, [...wanted]);
    else if (current.length > 0) spec = removeIn(spec, path, 1);
  }
  for (const decision of decisions) {
    spec = setIn(spec, service.imagePath, decision.written);
    const { added = [], rewritten = [] } = merged;
    const edits = { added, rewritten, platforms: platforms.map(platformText), ownPlatforms: [...ownPlatforms] };
    const isWorthKeeping =
      decision.basis.platforms !== undefined ||
      added.length + rewritten.length + platforms.length > 0 ||
      decision.identity.digest !== undefined;
    spec = isWorthKeeping ? setIn(spec, RECORD_PATH, formatRecord(decision, edits)) : removeIn(spec, RECORD_PATH, 1);
  }

  const levels = unseenLevels(
    hosts.filter(({ architecture }) => architecture !== 'arm'),
    'Swarm',
  );
  const warnings = [...unknownKeyWarnings([...user, ...fallback]), ...levels, ...platform.warnings, ...build.warnings];
  return { spec, warnings, buildLabel };
}

function constraintsOf({ constraints = [] }: Basis): Constraint[] {
  return constraints.map((text, at) => readConstraint(text, ['constraints', at]));
}
