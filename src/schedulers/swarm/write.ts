import { type Edit, setOrRemove } from '../../edits.js';
import type { FieldPath } from '../../errors.js';
import type { Decision } from '../../placement/decide.js';
import { cpuLevelWarnings, type Plan } from '../../placement/plan.js';
import type { Written } from '../scheduler.js';
import { buildConstraints, DEFAULT_BUILD_LABEL } from './build-label.js';
import { toSwarmPlatform } from './existing-platforms.js';
import { OS_KEY, OS_VERSION_KEY } from './keys.js';
import { platformsFor, platformText } from './machines.js';
import { platformConstraints } from './platform-constraints.js';
import type { ServiceReading, ServiceUnit } from './read.js';
import { formatServiceRecord, RECORD_PATH } from './record.js';
import { CONSTRAINTS_PATH, PLATFORMS_PATH } from './service.js';
import { fallbackConstraints } from './settings.js';
import { unknownKeyWarnings } from './user-constraints.js';
import { keepOrder, mergeConstraints } from './write-constraints.js';

export function writeService(
  { service, user, ownPlatforms, settings }: ServiceReading,
  { hosts, decisions }: Plan,
  previous: ServiceUnit | undefined,
  { constraintsOnly = false } = {},
): Written {
  // A service has one image.
  const decision = decisions[0] as Decision;
  const fallback = fallbackConstraints(decision.compatibility.rules);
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
  const constraints = keepOrder(merged.constraints, [service.constraints, previous?.service.constraints ?? []]);
  const platforms = exact ?? ownPlatforms.map(toSwarmPlatform);

  const { added = [], rewritten = [] } = merged;
  const changes = { added, rewritten, platforms: platforms.map(platformText), ownPlatforms: [...ownPlatforms] };
  const needsRecord =
    decision.compatibility.platforms !== undefined ||
    added.length + rewritten.length + platforms.length > 0 ||
    decision.identity.digest !== undefined;
  // A list that is empty and stays empty is left as the user wrote it.
  const listEdit = (path: FieldPath, wanted: readonly unknown[], current: readonly unknown[]): Edit[] =>
    wanted.length + current.length > 0 ? [setOrRemove(path, [...wanted], 1)] : [];
  const edits = [
    ...listEdit(CONSTRAINTS_PATH, constraints, service.constraints),
    ...listEdit(PLATFORMS_PATH, platforms, service.platforms),
    { path: service.imagePath, value: decision.written },
    setOrRemove(RECORD_PATH, needsRecord ? formatServiceRecord(decision, changes) : '', 1),
  ];

  // A 32-bit ARM node does report its CPU level, as in armv7l.
  const withHiddenLevels = hosts.filter(({ architecture }) => architecture !== 'arm');
  const levels = cpuLevelWarnings(withHiddenLevels, 'Swarm');
  const warnings = [...unknownKeyWarnings([...user, ...fallback]), ...levels, ...platform.warnings, ...build.warnings];
  return { edits, warnings, requirements: buildLabel === undefined ? {} : { buildLabel } };
}
