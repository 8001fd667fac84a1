import { BlockList, isIP } from 'node:net';
import { admits, type PlatformRange, type PlatformSet } from '../../image/platform-set.js';
import { buildOf } from '../../image/windows.js';
import { missingFields, type NodeReason, platformReason, type Rejection, type Wording } from '../../nodes/reasons.js';
import type { CheckedNode } from '../../nodes/report.js';
import { familyOf } from '../../util/address.js';
import { getIn, labelIn, textIn, uniqueBy } from '../../util/data.js';
import type { NodeRequirements } from '../result.js';
import type { NodeFilter } from '../scheduler.js';
import type { BuildLabelOptions } from './build-label.js';
import {
  ARCHITECTURE_KEY,
  type Constraint,
  DEFAULT_BUILD_LABEL,
  ENGINE_LABEL,
  isKnownKey,
  NODE_LABEL,
  OS_KEY,
  parseConstraint,
} from './constraint.js';
import { passesPlatforms, platformText, rangeNamed } from './machines.js';
import { platformsAuthor, type PlatformsAuthor, type ServiceUnit } from './read.js';
import { isAdded } from './record.js';
import { CONSTRAINTS_PATH, type SwarmPlatform } from './service.js';
import type { SwarmSettings } from './settings.js';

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
   * The platforms that the cluster should have. A node of any other platform gets a warning.
   * @defaultValue the `fleet` that the service was placed with
   */
  fleet?: readonly string[] | undefined;
  /**
   * The images that each node holds, by node id or hostname, as its engine lists them. They are used to rank the
   * eligible nodes.
   * @defaultValue none, so every score is 0
   */
  images?:
    Readonly<Record<string, readonly EngineImageLike[]>> | ReadonlyMap<string, readonly EngineImageLike[]> | undefined;
}

interface Rule extends Constraint {
  origin: 'user' | 'ours';
  matches: (actual: string) => boolean | undefined;
}

interface Rules {
  platforms: readonly SwarmPlatform[];
  author: PlatformsAuthor;
  constraints: readonly Rule[];
  ranges: PlatformSet | undefined;
  buildLabel: string;
}

const BY_AUTHOR: Record<PlatformsAuthor['origin'], Pick<Rejection, 'origin' | 'author' | 'advice'>> = {
  user: { origin: 'user' },
  client: { origin: 'tool', author: "Docker's client", advice: 'Place it again.' },
  unknown: {
    origin: 'user',
    advice:
      "If Docker's client wrote that list, place it once with `existingPlatforms: 'replace'`. If you did, widen it.",
  },
};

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
  { service, record }: ServiceUnit,
  requirements: NodeRequirements | undefined,
  { existingPlatforms, buildLabel, nodeImages: held = new Map() }: SwarmSettings,
): NodeFilter {
  const rules: Rules = {
    platforms: service.platforms,
    author: platformsAuthor(service, record, existingPlatforms),
    constraints: service.constraints.map((text, at) => {
      const constraint = parseConstraint(text, [...CONSTRAINTS_PATH, at]);
      return { ...constraint, origin: isAdded(text, record) ? 'ours' : 'user', matches: matcher(constraint) };
    }),
    ranges: requirements?.hosts,
    buildLabel: buildLabel ?? requirements?.buildLabel ?? DEFAULT_BUILD_LABEL,
  };
  return {
    check: (node) => checkNode(node, rules, held),
    checkPlatform: (node) => checkNode(node, platformRules(rules, node), held),
    reads: () =>
      rules.constraints.map(({ key, value }) => ({
        key,
        values: key === 'node.ip' ? undefined : [value.toLowerCase()],
      })),
    imageList: { nameFields: ['RepoDigests', 'RepoTags'], sizeField: 'Size' },
    buildLabel: rules.buildLabel,
    warnings: [],
  };
}

/** A stand-in node has only a platform, so other constraints are dropped, except those that no node can meet. */
function platformRules(rules: Rules, node: unknown): Rules {
  const { buildLabel } = rules;
  const isBuildKnown = nodeValue(node, OS_KEY) !== 'windows' || nodeValue(node, NODE_LABEL + buildLabel) !== '';
  const keys = [OS_KEY, ARCHITECTURE_KEY, ...(nodeValue(node, 'node.hostname') ? ['node.hostname', 'node.id'] : [])];
  const isKnown = ({ key }: Rule): boolean =>
    keys.includes(key) || !isKnownKey(key) || (isBuildKnown && isBuildKey(key, buildLabel));
  return { ...rules, constraints: rules.constraints.filter(isKnown) };
}

function isBuildKey(key: string, buildLabel: string): boolean {
  return key === NODE_LABEL + buildLabel || key === `${NODE_LABEL}${buildLabel}.known`;
}

/** The node's platform. Only a label can give its Windows build. */
export function swarmNodePlatform(node: unknown, buildLabel: string): PlatformRange {
  const [os, machine] = [textIn(node, FIELDS.os), textIn(node, FIELDS.machine)];
  const build = os === 'windows' ? buildOf(nodeValue(node, NODE_LABEL + buildLabel)) : undefined;
  const { architecture, variants } = machine ? rangeNamed(machine) : {};
  return { os, architecture, variants, minBuild: build, maxBuild: build };
}

function checkNode(node: unknown, rules: Rules, held: ReadonlyMap<string, unknown>): CheckedNode {
  const [id = '', state, availability, os, machine] = Object.values(FIELDS).map((path) => textIn(node, path));
  const name = textIn(node, ['Description', 'Hostname']) ?? id;
  if (!id || !state || !availability || !os || !machine)
    return { id, name, reasons: [missingFields(missingNodeFields(node))] };
  const platform = swarmNodePlatform(node, rules.buildLabel);

  const reasons: Rejection[] = [];
  if (state !== 'ready') reasons.push({ code: 'NOT_READY', origin: 'node', message: `node is ${state}` });
  if (availability !== 'active')
    reasons.push({ code: 'UNAVAILABLE', origin: 'node', message: `node's availability is ${availability}` });
  if (!passesPlatforms(rules.platforms, { os, machine })) {
    const needed = rules.platforms.map(platformText).join(', ');
    const { origin, found } = rules.author;
    reasons.push({
      ...(passesPlatforms(found, { os, machine }) ? { origin: 'ours' } : BY_AUTHOR[origin]),
      rule: `Placement.Platforms (${needed})`,
      sparesTasks: true,
      isPlatform: true,
      ...(explain('PLATFORM', rules, platform) ?? {
        code: 'PLATFORM',
        message: `needs ${needed}; node is ${os}/${machine}`,
      }),
    });
  }
  for (const constraint of rules.constraints) {
    const actual = nodeValue(node, constraint.key);
    if (constraint.matches(actual) !== (constraint.operator === '==')) {
      const reason = constraintReason(constraint, actual, platform, rules);
      reasons.push({
        origin: reason.code === 'NO_BUILD_LABEL' ? 'node' : constraint.origin,
        rule: `the constraint ${constraint.text}${spellingHint(constraint, actual)}`,
        isPlatform: reason.code !== 'CONSTRAINT',
        ...reason,
      });
    }
  }
  return {
    id,
    name,
    platform,
    reasons: uniqueBy(reasons, ({ message }) => message),
    images: held.get(id) ?? held.get(name),
  };
}

export function missingNodeFields(node: unknown): string[] {
  return Object.values(FIELDS).flatMap((path) => (textIn(node, path) ? [] : path.join('.')));
}

/** A missing label counts as empty. */
export function nodeValue(node: unknown, key: string): string {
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

/** Constraints know no alias, so `amd64` never matches a node that says `x86_64`. */
function spellingHint({ key, operator, value }: Constraint, actual: string): string {
  const isAlias = key === ARCHITECTURE_KEY && operator === '==' && admits([rangeNamed(value)], rangeNamed(actual));
  return isAlias ? ` (nodes say ${actual})` : '';
}

function constraintReason({ key, text }: Constraint, actual: string, platform: PlatformRange, rules: Rules): Wording {
  if (!isKnownKey(key)) return { code: 'CONSTRAINT', message: `needs ${text}, whose key Swarm does not know` };
  const message = `needs ${text}; node has ${actual || 'no such value'}`;
  if (key === OS_KEY || key === ARCHITECTURE_KEY)
    return explain('PLATFORM', rules, platform) ?? { code: 'PLATFORM', message };
  if (!isBuildKey(key, rules.buildLabel)) return { code: 'CONSTRAINT', message };
  if (platform.os !== 'windows') return explain('PLATFORM', rules, platform) ?? { code: 'CONSTRAINT', message };
  if (actual !== '') return explain('WINDOWS_BUILD', rules, platform) ?? { code: 'WINDOWS_BUILD', message };
  const label = key.slice(NODE_LABEL.length);
  return {
    code: 'NO_BUILD_LABEL',
    message: `Windows node has no build label ${label}; add the labels from windowsNodeLabels`,
  };
}

/** One sentence about the images is clearer than one for each constraint that we generated. */
function explain(code: NodeReason['code'], { ranges }: Rules, platform: PlatformRange): Wording | undefined {
  const reason = ranges && platformReason(ranges, platform);
  return reason?.code === code ? reason : undefined;
}
