import type { FieldPath } from '../../errors.js';
import { type Decision, needsRecording, runRules } from '../../placement/decision.js';
import { forMembers, withLevelsThatMatter } from '../../placement/fleet.js';
import { cpuLevelWarnings, type Plan } from '../../placement/plan.js';
import { type Edit, setOrRemove } from '../../util/edits.js';
import type { Written } from '../scheduler.js';
import { buildConstraints, DEFAULT_BUILD_LABEL } from './build-label.js';
import { mustEvict, staysAsItRuns } from './eviction.js';
import { toSwarmPlatform } from './existing-platforms.js';
import { OS_KEY, OS_VERSION_KEY } from './keys.js';
import { filterSpelling, platformsFor, platformText, sortPlatforms } from './machines.js';
import { fittingKinds } from './node-kinds.js';
import { type Constrained, fleetConstraints, platformConstraints } from './platform-constraints.js';
import type { ServiceReading, ServiceUnit } from './read.js';
import { formatServiceRecord, RECORD_PATH } from './record.js';
import { CONSTRAINTS_PATH, PLATFORMS_PATH, type SwarmPlatform } from './service.js';
import { fallbackConstraints } from './settings.js';
import { stackDeployWarnings } from './stack-deploy.js';
import { unknownKeyWarnings } from './user-constraints.js';
import { keepOrder, mergeConstraints } from './write-constraints.js';

export function writeService(
  reading: ServiceReading,
  plan: Plan,
  previous: ServiceUnit | undefined,
  { constraintsOnly = false } = {},
): Written {
  const { service, user, ownPlatforms, settings } = reading;
  const { hosts, fleet, decisions } = plan;
  // A service has one image.
  const decision = decisions[0] as Decision;
  const fallback = fallbackConstraints(decision.compatibility.rules);
  const namesBuild = [...user, ...fallback].some(({ key }) => key === OS_VERSION_KEY);
  const buildLabel = settings.buildLabel ?? (namesBuild ? DEFAULT_BUILD_LABEL : undefined);

  const exact = constraintsOnly ? undefined : exactPlatforms(plan);
  const mayEvict = exact !== undefined && !service.isGlobal && mustEvict(reading, plan, decision, previous);
  // Swarm picks the nodes of a global service by constraints alone, and leaves a task pending on each unfit one.
  const constrain = (): Constrained => (fleet ? fleetConstraints(hosts, fleet) : platformConstraints(hosts));
  const platform =
    !exact || service.isGlobal || mayEvict
      ? constrain()
      : { constraints: namesBuild ? [`${OS_KEY}==windows`] : [], warnings: [] };
  const build = buildConstraints(plan, buildLabel, settings);
  const merged = mergeConstraints({ user, fallback, platform: platform.constraints, build: build.constraints }, plan);
  const constraints = keepOrder(merged.constraints, [service.constraints, previous?.service.constraints ?? []]);
  const platforms = exact ?? ownPlatforms.map(toSwarmPlatform);

  const { added = [], rewritten = [] } = merged;
  const evicts = mayEvict && platform.constraints.length > 0;
  const changes = { added, rewritten, platforms: platforms.map(platformText), ownPlatforms: [...ownPlatforms], evicts };
  const needsRecord =
    added.length + rewritten.length + platforms.length > 0 ||
    needsRecording(decision, fleet !== undefined) ||
    (!fleet && decision.compatibility.platforms !== undefined);
  const compatibility = fleet
    ? forMembers(decision.compatibility, fleet.members, runRules({ isolation: plan.isolation, settings }))
    : decision.compatibility;
  // A list that is empty and stays empty is left as the user wrote it.
  const listEdit = (path: FieldPath, wanted: readonly unknown[], current: readonly unknown[]): Edit[] =>
    wanted.length + current.length > 0 ? [setOrRemove(path, [...wanted], 1)] : [];
  const edits = [
    ...listEdit(CONSTRAINTS_PATH, constraints, service.constraints),
    ...listEdit(PLATFORMS_PATH, platforms, service.platforms),
    { path: service.imagePath, value: decision.written },
    setOrRemove(RECORD_PATH, needsRecord ? formatServiceRecord({ ...decision, compatibility }, changes) : '', 1),
  ];

  // A 32-bit ARM node does report its CPU level, as in armv7l.
  const withHiddenLevels = withLevelsThatMatter(hosts, fleet).filter(({ architecture }) => architecture !== 'arm');
  const levels = cpuLevelWarnings(withHiddenLevels, 'Swarm');
  const warnings = [...unknownKeyWarnings([...user, ...fallback]), ...levels, ...platform.warnings, ...build.warnings];
  if (constraintsOnly) warnings.push(...stackDeployWarnings(decision, plan, service.isGlobal));
  return {
    edits: staysAsItRuns(reading, plan, decision, previous) ? [] : edits,
    warnings,
    requirements: buildLabel === undefined ? {} : { buildLabel },
  };
}

/** `undefined` if the image's platforms are not all known. */
function exactPlatforms({ hosts, fleet }: Plan): SwarmPlatform[] | undefined {
  const known = platformsFor(fleet?.unbounded ?? hosts);
  if (!known || !fleet) return known;
  const fit = fittingKinds(hosts, fleet);
  return sortPlatforms(fit.map(({ os, machine }) => ({ Architecture: filterSpelling(machine), OS: os })));
}
