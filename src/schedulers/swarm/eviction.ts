import { isSameReference } from '../../image/reference.js';
import type { Decision } from '../../placement/decision.js';
import { enforcedHosts } from '../../placement/fleet.js';
import type { Plan } from '../../placement/plan.js';
import { sameValue } from '../../util/data.js';
import { tryParseConstraint } from './constraint.js';
import { toSwarmPlatform } from './existing-platforms.js';
import { ARCHITECTURE_KEY, OS_KEY } from './keys.js';
import { admitsKind, hostsOfKind, type NodeKind, nodeKinds, passesPlatforms } from './node-kinds.js';
import type { ServiceReading, ServiceUnit } from './read.js';
import type { SwarmPlatform } from './service.js';

// Swarm checks a running task against new constraints, but never against new `Platforms`.

/**
 * Whether a replicated service needs constraints as well as `Platforms`. It does if it must leave some nodes while its
 * image stays the same, since nothing else would move its tasks. The constraints stay until the image changes.
 */
export function mustEvict(
  reading: ServiceReading,
  plan: Plan,
  decision: Decision,
  previous: ServiceUnit | undefined,
): boolean {
  const running = runningService(reading, previous);
  if (!running || !isSameReference(running.image, decision.written)) return false;
  if (running.evicts) return true;
  // A guess must not stop a task that is running, and an outage restarts nothing.
  if (decision.compatibility.assumed || decision.outcome.decidedBy === 'previous') return false;
  return losesNodes(running, reading, plan);
}

/** In an outage, a service with `Platforms` and no record is left alone if it matches the live one and loses no node. */
export function staysAsItRuns(
  reading: ServiceReading,
  plan: Plan,
  { outcome, written }: Decision,
  previous: ServiceUnit | undefined,
): boolean {
  const { service, record } = reading;
  if (!previous || previous.record || record || outcome.decidedBy !== 'previous') return false;
  const { image, platforms, constraints } = previous.service;
  return (
    sameValue(
      [written, service.image, service.platforms, service.constraints],
      [image, image, platforms, constraints],
    ) &&
    service.platforms.length > 0 &&
    !losesNodes({ image, platforms, constraints, evicts: false }, reading, plan)
  );
}

function losesNodes(running: Running, { restrictions }: ServiceReading, { hosts, fleet }: Plan): boolean {
  // The user's own constraints move the tasks off the nodes that they rule out.
  const isLost = (kind: NodeKind): boolean =>
    !admitsKind(hosts, kind) && enforcedHosts(restrictions, [hostsOfKind(kind)]).length > 0;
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

/** Swarm's own reading of platform constraints, which knows no alias. */
function passesConstraints(texts: readonly string[], { os, machine }: NodeKind): boolean {
  const constraints = texts.map(tryParseConstraint).filter((constraint) => typeof constraint !== 'string');
  return constraints.every(({ key, operator, value }) => {
    const actual = key === OS_KEY ? os : key === ARCHITECTURE_KEY ? machine : undefined;
    return actual === undefined || (actual === value.toLowerCase()) === (operator === '==');
  });
}
