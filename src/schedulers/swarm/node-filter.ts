import { BlockList, isIP } from 'node:net';
import { familyOf } from '../../address.js';
import { type Fields, getIn, isFields, labelIn, textIn, uniqueBy } from '../../data.js';
import { hostReason, missingFields, type NodeReason } from '../../nodes/reasons.js';
import type { CheckedNode } from '../../nodes/report.js';
import { plainObject, readOption } from '../../options.js';
import type { HostRange, HostSet } from '../../platform/hosts.js';
import { buildOf } from '../../platform/windows.js';
import type { NodeRequirements } from '../result.js';
import type { NodeFilter } from '../scheduler.js';
import { type BuildLabelOptions, DEFAULT_BUILD_LABEL, readBuildLabel } from './build-label.js';
import { type Constraint, parseConstraint } from './constraint.js';
import { ARCHITECTURE_KEY, ENGINE_LABEL, isKnownKey, NODE_LABEL, OS_KEY } from './keys.js';
import { fitsPlatform, hostsNamed, platformText } from './machines.js';
import type { ServiceUnit } from './read.js';
import { CONSTRAINTS_PATH, type SwarmPlatform } from './service.js';

/**
 * One entry of an engine's `GET /images/json`.
 * @group Checking nodes
 */
export interface EngineImageLike {
  /** Its tagged names. */
  readonly RepoTags?: readonly string[] | null | undefined;
  /** Its names by digest. */
  readonly RepoDigests?: readonly string[] | null | undefined;
  /** Its size in bytes. */
  readonly Size?: number | undefined;
}

/**
 * What {@link checkSwarmNodes} cannot learn from the node list.
 * @group Checking nodes
 */
export interface SwarmCheckOptions extends BuildLabelOptions {
  /**
   * The platforms that the cluster should have. Any other node gets a warning.
   * @defaultValue the `fleet` that it was placed for
   */
  fleet?: readonly string[] | undefined;
  /**
   * Each node's images, by node id or hostname, for ranking.
   * @defaultValue none, so every score is 0
   */
  images?:
    Readonly<Record<string, readonly EngineImageLike[]>> | ReadonlyMap<string, readonly EngineImageLike[]> | undefined;
}

interface Rules {
  platforms: readonly SwarmPlatform[];
  constraints: readonly (Constraint & { matches: (actual: string) => boolean | undefined })[];
  hosts: HostSet | undefined;
  buildLabel: string;
}

const FIELDS = {
  id: ['ID'],
  state: ['Status', 'State'],
  availability: ['Spec', 'Availability'],
  os: ['Description', 'Platform', 'OS'],
  machine: ['Description', 'Platform', 'Architecture'],
} as const;

const KEY_FIELDS = new Map<string, readonly string[]>([
  ['node.id', FIELDS.id],
  ['node.hostname', ['Description', 'Hostname']],
  ['node.ip', ['Status', 'Addr']],
  ['node.role', ['Spec', 'Role']],
  [OS_KEY, FIELDS.os],
  [ARCHITECTURE_KEY, FIELDS.machine],
]);

/** Follows the filters in swarmkit's manager/scheduler/filter.go. */
export function swarmNodeFilter(
  { service }: ServiceUnit,
  requirements: NodeRequirements | undefined,
  options: Fields,
): NodeFilter {
  const rules: Rules = {
    platforms: service.platforms,
    constraints: service.constraints.map((text, at) => {
      const constraint = parseConstraint(text, [...CONSTRAINTS_PATH, at]);
      return { ...constraint, matches: matcher(constraint) };
    }),
    hosts: requirements?.hosts,
    buildLabel: readBuildLabel(options) ?? requirements?.buildLabel ?? DEFAULT_BUILD_LABEL,
  };
  const { images = {} } = options;
  const held: ReadonlyMap<string, unknown> =
    images instanceof Map ? images : new Map(Object.entries(readOption(plainObject, images, 'images')));
  const imageList = { nameFields: ['RepoDigests', 'RepoTags'], sizeField: 'Size' };
  return { check: (node) => checkNode(node, rules, held), imageList, buildLabel: rules.buildLabel, warnings: [] };
}

function checkNode(node: unknown, rules: Rules, held: ReadonlyMap<string, unknown>): CheckedNode {
  const [id = '', state, availability, os, machine] = Object.values(FIELDS).map((path) => textIn(node, path));
  const name = textIn(node, ['Description', 'Hostname']) ?? id;
  if (!isFields(node) || !id || !state || !availability || !os || !machine) {
    const missing = Object.values(FIELDS).filter((path) => !textIn(node, path));
    return { id, name, reasons: [missingFields(missing.map((path) => path.join('.')))] };
  }
  const build = os === 'windows' ? buildOf(valueOf(node, NODE_LABEL + rules.buildLabel)) : undefined;
  const host: HostRange = { ...hostsNamed(machine), os, minBuild: build, maxBuild: build };

  const reasons: NodeReason[] = [];
  if (state !== 'ready') reasons.push({ code: 'NOT_READY', message: `node is ${state}` });
  if (availability !== 'active')
    reasons.push({ code: 'UNAVAILABLE', message: `node's availability is ${availability}` });
  if (rules.platforms.length > 0 && !rules.platforms.some((platform) => fitsPlatform(platform, os, machine))) {
    const needed = rules.platforms.map(platformText).join(', ');
    reasons.push(
      explain('PLATFORM', rules, host) ?? { code: 'PLATFORM', message: `needs ${needed}; node is ${os}/${machine}` },
    );
  }
  for (const constraint of rules.constraints) {
    const actual = valueOf(node, constraint.key);
    if (constraint.matches(actual) !== (constraint.operator === '==')) {
      reasons.push(constraintReason(constraint, actual, host, rules));
    }
  }
  return {
    id,
    name,
    host,
    reasons: uniqueBy(reasons, ({ message }) => message),
    images: held.get(id) ?? held.get(name),
  };
}

/** A missing label counts as empty. */
function valueOf(node: unknown, key: string): string {
  if (key.startsWith(NODE_LABEL)) return labelIn(getIn(node, ['Spec', 'Labels']), key.slice(NODE_LABEL.length)) ?? '';
  if (key.startsWith(ENGINE_LABEL)) {
    return labelIn(getIn(node, ['Description', 'Engine', 'Labels']), key.slice(ENGINE_LABEL.length)) ?? '';
  }
  return textIn(node, KEY_FIELDS.get(key) ?? []) ?? '';
}

/** The test gives `undefined` for an unknown key or a bad address, where Swarm rejects the node under `==` and `!=`. */
function matcher({ key, value }: Constraint): (actual: string) => boolean | undefined {
  if (!isKnownKey(key)) return () => undefined;
  const lower = value.toLowerCase();
  if (key !== 'node.ip') return (actual) => actual.toLowerCase() === lower;

  const [, address = '', bits] = /^([^/]*)(?:\/(\d+))?$/.exec(value) ?? [];
  const width = familyOf(address) === 'ipv4' ? 32 : 128;
  if (!isIP(address) || Number(bits) > width) return () => undefined;
  const network = new BlockList();
  network.addSubnet(address, Number(bits ?? width), familyOf(address));
  // BlockList would count every IPv4 address as part of ::/0, and Swarm does not.
  const isComparable = (actual: string): boolean => isIP(actual) === isIP(address) || /^::ffff:/i.test(address);
  return (actual) => isComparable(actual) && network.check(actual, familyOf(actual));
}

function constraintReason({ key, text }: Constraint, actual: string, host: HostRange, rules: Rules): NodeReason {
  if (!isKnownKey(key)) return { code: 'CONSTRAINT', message: `needs ${text}, whose key Swarm does not know` };
  const message = `needs ${text}; node has ${actual || 'no such value'}`;
  if (key === OS_KEY || key === ARCHITECTURE_KEY)
    return explain('PLATFORM', rules, host) ?? { code: 'PLATFORM', message };
  const labelKey = NODE_LABEL + rules.buildLabel;
  if (key !== labelKey && key !== `${labelKey}.known`) return { code: 'CONSTRAINT', message };
  if (host.os !== 'windows') return explain('PLATFORM', rules, host) ?? { code: 'CONSTRAINT', message };
  if (actual !== '') return explain('WINDOWS_BUILD', rules, host) ?? { code: 'WINDOWS_BUILD', message };
  const label = key.slice(NODE_LABEL.length);
  return {
    code: 'NO_BUILD_LABEL',
    message: `Windows node has no build label ${label}; add the labels from windowsNodeLabels`,
  };
}

/** One sentence about the images is clearer than one for each constraint that we generated. */
function explain(code: NodeReason['code'], { hosts }: Rules, host: HostRange): NodeReason | undefined {
  const reason = hosts && hostReason(hosts, host);
  return reason?.code === code ? reason : undefined;
}
