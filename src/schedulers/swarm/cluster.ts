import type { Warning } from '../../errors.js';
import type { FleetMember } from '../../image/fleet.js';
import { formatBuild } from '../../image/windows.js';
import type { ClusterNode } from '../../nodes/inventory.js';
import { platformName, type Verdict } from '../../nodes/verdict.js';
import { getIn, isFields, textIn, unique } from '../../util/data.js';
import { listSome } from '../../util/text.js';
import type { ClusterReader, Resource, Running } from '../scheduler.js';
import { windowsNodeLabels } from './build-label.js';
import { ARCHITECTURE_KEY, DEFAULT_BUILD_LABEL, NODE_LABEL, OS_KEY } from './constraint.js';
import { nodeKinds } from './machines.js';
import { missingNodeFields, nodeValue, swarmNodePlatform } from './node-filter.js';
import type { ServiceUnit } from './read.js';
import type { ServiceSettings, SwarmSettings } from './settings.js';

const ENDED = ['shutdown', 'remove'];
const SECONDS = 1e9;

export const swarmClusterReader: ClusterReader<ServiceUnit, SwarmSettings> = {
  isNode: (object) =>
    isFields(object) && ('Description' in object || textIn(object, ['Spec', 'Availability']) !== undefined),
  readNode,
  impliedSettings(nodes, { buildLabel }) {
    const isLabelled = nodes.some(({ read }) => read(`${NODE_LABEL}${DEFAULT_BUILD_LABEL}.known`) === 'true');
    return { buildLabel: buildLabel ?? (isLabelled ? DEFAULT_BUILD_LABEL : undefined) };
  },
  standIns,
  describe,
  fold: () => new Map(),
  rulesKey({ service, record }) {
    const { image, constraints, platforms, isGlobal, isFromStack, isolation, mountsNamedPipe } = service;
    const ours = record && [record.added, record.rewritten, record.platforms, record.ownPlatforms];
    return JSON.stringify([
      constraints,
      platforms,
      ours,
      isGlobal,
      isFromStack,
      isolation,
      mountsNamedPipe,
      image.includes('@'),
    ]);
  },
  isDaemon: ({ service }) => service.isGlobal,
  settingsFor({ record }, settings) {
    // Without the label's name, a new placement would no longer require the label.
    const requiresLabel = record?.added?.some(
      (text) => text.startsWith(NODE_LABEL + DEFAULT_BUILD_LABEL) && text.includes('=='),
    );
    return { ...settings, buildLabel: settings.buildLabel ?? (requiresLabel ? DEFAULT_BUILD_LABEL : undefined) };
  },
  // A task is on an unfit node despite `Platforms`, so ignore those. Only constraints will move it.
  previousFor: (unit, hasMisplacedTask) =>
    hasMisplacedTask ? { ...unit, service: { ...unit.service, platforms: [] } } : unit,
  restarts,
  warnings: pendingTasks,
};

function readNode(object: unknown, { buildLabel = DEFAULT_BUILD_LABEL }: SwarmSettings): ClusterNode | undefined {
  const [id = '', os, machine] = ['node.id', OS_KEY, ARCHITECTURE_KEY].map((key) => nodeValue(object, key));
  if (missingNodeFields(object).length > 0) return undefined;
  const platform = swarmNodePlatform(object, buildLabel);
  const name = nodeValue(object, 'node.hostname') || id;
  const read = (key: string): string => nodeValue(object, key).toLowerCase();
  return { id, name, platform, object, traits: `${os}/${machine}/${platform.minBuild}`, read, machine };
}

function standIns(member: FleetMember, name: string | undefined, { buildLabel }: ServiceSettings): unknown[] {
  const { minBuild } = member.range;
  const Labels = minBuild === undefined ? {} : windowsNodeLabels(formatBuild(minBuild), { buildLabel });
  return nodeKinds({ members: [member] }).map(({ os, machine }) => ({
    ID: `${os}/${machine}`,
    Spec: { Availability: 'active', Labels },
    Description: { Hostname: name, Platform: { OS: os, Architecture: machine } },
    Status: { State: 'ready' },
  }));
}

function describe(object: unknown): Resource {
  const id = textIn(object, ['ID']);
  const serviceId = textIn(object, ['ServiceID']);
  if (serviceId === undefined) {
    const spec = getIn(object, ['Spec']) ?? object;
    return {
      kind: 'service',
      name: textIn(spec, ['Name']) ?? id ?? '',
      spec,
      id,
      owners: [],
      isTask: false,
      isOver: false,
    };
  }
  const [wanted = '', state = ''] = [['DesiredState'], ['Status', 'State']].map((path) => textIn(object, path));
  return {
    kind: 'task',
    name: id ?? '',
    spec: { TaskTemplate: getIn(object, ['Spec']) ?? {} },
    id,
    owners: [{ id: serviceId, title: `the service ${serviceId}` }],
    isTask: true,
    isImmutable: true,
    node: textIn(object, ['NodeID']),
    isOver: ENDED.includes(wanted) || [...ENDED, 'complete'].includes(state),
  };
}

function restarts(spec: unknown, { onFitNodes, losesFitNode }: Running): boolean {
  // A job runs again at any update.
  if (getIn(spec, ['Mode', 'ReplicatedJob']) ?? getIn(spec, ['Mode', 'GlobalJob'])) return true;
  if (onFitNodes?.length === 0 || getIn(spec, ['Mode', 'Replicated', 'Replicas']) === 0) return false;
  return losesFitNode || hasFilledInDefaults(spec, onFitNodes?.[0]);
}

/**
 * `docker service inspect` fills in defaults that the service does not have, and sending those back changes every
 * task. Only a task's own spec can show that the service has them after all.
 */
function hasFilledInDefaults(spec: unknown, task: unknown): boolean {
  const paths = [
    ['TaskTemplate', 'ContainerSpec', 'StopGracePeriod'],
    ['TaskTemplate', 'RestartPolicy', 'Delay'],
    ['TaskTemplate', 'ContainerSpec', 'DNSConfig'],
    ['TaskTemplate', 'Resources'],
  ];
  const values = paths.map((path) => getIn(spec, path));
  if (![...values, getIn(spec, ['UpdateConfig']), getIn(spec, ['RollbackConfig'])].every((one) => one !== undefined))
    return false;
  if (task) return paths.some((path) => getIn(task, path) === undefined);
  return values[0] === 10 * SECONDS || values[1] === 5 * SECONDS;
}

/** Swarm picks the nodes of a global service by its constraints alone, and checks `Platforms` only afterwards. */
function pendingTasks({ service }: ServiceUnit, verdicts: readonly Verdict[]): Warning[] {
  const isStuck = ({ obstacles }: Verdict): boolean =>
    obstacles.length > 0 && obstacles.every(({ sparesTasks }) => sparesTasks);
  const platforms = service.isGlobal
    ? unique(verdicts.filter(isStuck).map(({ platform }) => platformName(platform)))
    : [];
  if (platforms.length === 0) return [];
  const message = `This global service gets a task that stays pending on each ${listSome(platforms)} node, because only its Platforms rule those out. Place it, which adds constraints.`;
  return [{ code: 'INEXACT_PLACEMENT', message }];
}
