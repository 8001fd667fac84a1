import type { Warning } from '../../errors.js';
import { platformsOf } from '../../image/source.js';
import { type Decision, isRunningAs, needsRecording, runRules } from '../../placement/decision.js';
import { enforcedRanges, forMembers, withLevelsThatMatter } from '../../placement/fleet.js';
import { cpuLevelWarnings, type Plan } from '../../placement/plan.js';
import { essentialNotes } from '../../placement/take-notes.js';
import { isList } from '../../util/data.js';
import { setOrRemove } from '../../util/edits.js';
import type { Written } from '../scheduler.js';
import { buildConstraints } from './build-label.js';
import { DEFAULT_BUILD_LABEL, OS_KEY, OS_VERSION_KEY, passesConstraints } from './constraint.js';
import { listEdit } from './live.js';
import {
  admitsKind,
  describeKind,
  filterSpelling,
  fittingKinds,
  type NodeKind,
  nodeKinds,
  passesPlatforms,
  platformsFor,
  platformText,
  rangeOfKind,
  sortPlatforms,
} from './machines.js';
import { type ServiceReading, type ServiceUnit, toSwarmPlatform } from './read.js';
import { formatServiceRecord, RECORD_PATH } from './record.js';
import { CONSTRAINTS_PATH, PLATFORMS_PATH, type SwarmPlatform } from './service.js';
import { fallbackConstraints } from './settings.js';
import { checkKey } from './user-constraints.js';
import {
  type Constrained,
  fleetConstraints,
  keepOrder,
  mergeConstraints,
  platformConstraints,
} from './write-constraints.js';

export function writeService(
  reading: ServiceReading,
  plan: Plan,
  previous: ServiceUnit | undefined,
  { constraintsOnly = false } = {},
): Written {
  const { service, user, ownPlatforms, settings } = reading;
  const { ranges, fleet, decisions } = plan;
  for (const constraint of user)
    checkKey(constraint, [...CONSTRAINTS_PATH, service.constraints.indexOf(constraint.text)]);
  // A service has one image.
  const decision = decisions[0] as Decision;
  // A user who names a node for a local build knows which node holds it.
  const namesNode = user.some(
    ({ key, operator }) => (key === 'node.id' || key === 'node.hostname') && operator === '==',
  );
  const fallback = fallbackConstraints(decision.compatibility.rules).filter(
    ({ key }) => !(namesNode && key === 'node.id' && !decision.compatibility.assumed),
  );
  const namesBuild = [...user, ...fallback].some(({ key }) => key === OS_VERSION_KEY);
  const buildLabel = settings.buildLabel ?? (namesBuild ? DEFAULT_BUILD_LABEL : undefined);

  const exact = constraintsOnly ? undefined : exactPlatforms(plan);
  const mayEvict = exact !== undefined && !service.isGlobal && mustEvict(reading, plan, decision, previous);
  // Swarm picks the nodes of a global service by constraints alone, and leaves a task pending on each unfit one.
  const constrain = (): Constrained => (fleet ? fleetConstraints(ranges, fleet) : platformConstraints(ranges));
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
  const changes = {
    added,
    rewritten,
    platforms: platforms.map(platformText),
    ownPlatforms: [...ownPlatforms],
    evicts,
    notes: plan.notes,
  };
  const needsRecord =
    added.length + rewritten.length + platforms.length > 0 ||
    needsRecording(decision, fleet !== undefined) ||
    essentialNotes(plan) !== undefined ||
    (!fleet && decision.compatibility.platforms !== undefined);
  const compatibility = fleet
    ? forMembers(decision.compatibility, fleet.members, runRules({ isolation: plan.isolation, settings }))
    : decision.compatibility;
  const edits = [
    ...listEdit(CONSTRAINTS_PATH, constraints, service.constraints),
    ...listEdit(PLATFORMS_PATH, platforms, service.platforms),
    { path: service.imagePath, value: decision.written },
    setOrRemove(RECORD_PATH, needsRecord ? formatServiceRecord({ ...decision, compatibility }, changes) : '', 1),
  ];

  // A 32-bit ARM node does report its CPU level, as in armv7l.
  const withHiddenLevels = withLevelsThatMatter(ranges, fleet).filter(({ architecture }) => architecture !== 'arm');
  const levels = cpuLevelWarnings(withHiddenLevels, 'Swarm');
  const warnings = [...levels, ...platform.warnings, ...build.warnings];
  if (constraintsOnly) warnings.push(...stackDeployWarnings(decision, plan, service.isGlobal));
  return {
    edits,
    warnings,
    requirements: buildLabel === undefined ? {} : { buildLabel },
  };
}

/** `undefined` if the image's platforms are not all known. */
function exactPlatforms({ ranges, fleet }: Plan): SwarmPlatform[] | undefined {
  const known = platformsFor(fleet?.unbounded ?? ranges);
  if (!known || !fleet) return known;
  const fit = fittingKinds(ranges, fleet);
  return sortPlatforms(fit.map(({ os, machine }) => ({ Architecture: filterSpelling(machine), OS: os })));
}

// Swarm checks a running task against new constraints, but never against new `Platforms`.

/**
 * Whether a replicated service needs constraints as well as `Platforms`. It does if it must leave some nodes while its
 * image stays the same, since nothing else would move its tasks. The constraints stay until the image changes.
 */
function mustEvict(
  reading: ServiceReading,
  plan: Plan,
  decision: Decision,
  previous: ServiceUnit | undefined,
): boolean {
  const running = runningService(reading, previous);
  if (!running || !isRunningAs(running.image, decision)) return false;
  if (running.evicts) return true;
  // A guess must not stop a task that is running, and an outage restarts nothing.
  if (decision.compatibility.assumed || decision.outcome.decidedBy === 'previous') return false;
  return losesNodes(running, reading, plan);
}

function losesNodes(running: Running, { restrictions }: ServiceReading, { ranges, fleet }: Plan): boolean {
  // The user's own constraints move the tasks off the nodes that they rule out.
  const isLost = (kind: NodeKind): boolean =>
    !admitsKind(ranges, kind) && enforcedRanges(restrictions, [rangeOfKind(kind)]).length > 0;
  return nodeKinds(fleet).some(
    (kind) => isLost(kind) && passesPlatforms(running.platforms, kind) && passesConstraints(running.constraints, kind),
  );
}

interface Running {
  image: string;
  platforms: readonly SwarmPlatform[];
  constraints: readonly string[];
  evicts: boolean | undefined;
}

/** The service as it runs now, if `previous`, our record or the `Platforms` of Docker's client show that. */
function runningService(
  { service, record, replaced }: ServiceReading,
  previous: ServiceUnit | undefined,
): Running | undefined {
  if (previous) {
    const { image, platforms, constraints } = previous.service;
    return { image, platforms, constraints, evicts: previous.record?.evicts };
  }
  if (record) {
    const { image, platforms = [], added = [], evicts } = record;
    return { image, platforms: platforms.map(toSwarmPlatform), constraints: added, evicts };
  }
  return replaced?.length
    ? { image: service.image, platforms: service.platforms, constraints: [], evicts: false }
    : undefined;
}

/**
 * `docker stack deploy` adds `Platforms` of its own, from the labels in the manifests. Warns if those would keep the
 * service off nodes that we chose for it.
 */
function stackDeployWarnings(
  { resolved, use: { image } }: Decision,
  { ranges, fleet }: Plan,
  isGlobal: boolean,
): Warning[] {
  if (!resolved) return [];
  const labelled =
    isList(resolved.manifests) && resolved.manifests.length > 0 ? platformsOf(resolved.manifests) : resolved.platforms;
  // Docker's client leaves the architecture of 32-bit ARM empty. It writes 386 as it is, though those nodes report i686.
  const dockers = labelled.map(({ os, architecture }) => ({
    OS: os,
    Architecture: architecture === 'arm' ? '' : architecture,
  }));
  const wanted = fittingKinds(ranges, fleet);
  const lost = wanted.filter((kind) => !passesPlatforms(dockers, kind));
  // Many images list 386 and few clusters have it. Losing only such nodes matters if it leaves a task pending.
  const declared = labelled.map(({ os, architecture }) => ({ os, architecture }));
  const isMinor =
    !fleet && !isGlobal && lost.length < wanted.length && lost.every((kind) => admitsKind(declared, kind));
  if (lost.length === 0 || isMinor) return [];
  const message = `\`docker stack deploy\` would add Platforms from the manifests of ${image}, which rule out ${lost.map(describeKind).join(', ')}. Deploy with --resolve-image never.`;
  return [{ code: 'STACK_DEPLOY_NARROWS', message, image }];
}
