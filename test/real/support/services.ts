import { randomUUID } from 'node:crypto';
import type Docker from 'dockerode';
import { until } from './processes.js';
import { nodeName, type Swarm } from './swarm.js';

export const modes = ['replicated', 'global', 'replicated job', 'global job'] as const;
export type Mode = (typeof modes)[number];

export type ContainerService = Docker.ServiceSpec & { Name: string; TaskTemplate: Docker.ContainerTaskSpec };

interface ServiceOptions {
  mode?: Mode;
  /** At most one goes to each node, so with as many replicas as nodes every node that Swarm admits gets a task. */
  replicas?: number;
  placement?: Docker.Placement;
  container?: Docker.ContainerSpec;
}

/** A service whose failed tasks are not replaced, and whose updates go through although some tasks fail. */
export function serviceSpec(image: string, options: ServiceOptions = {}): ContainerService {
  const { mode = 'replicated', replicas = 4, placement, container } = options;
  const modeSpecs = {
    replicated: { Replicated: { Replicas: replicas } },
    global: { Global: {} },
    'replicated job': { ReplicatedJob: { MaxConcurrent: replicas, TotalCompletions: replicas } },
    'global job': { GlobalJob: {} },
  };
  const allAtOnce = { Parallelism: 0, FailureAction: 'continue', Monitor: 1e6, Order: 'stop-first' };
  return {
    Name: `service-${randomUUID().slice(0, 8)}`,
    Mode: modeSpecs[mode],
    TaskTemplate: {
      ContainerSpec: { Image: image, ...container },
      Placement: { ...(mode.startsWith('replicated') && { MaxReplicas: 1 }), ...placement },
      RestartPolicy: { Condition: 'none' },
    },
    ...(!mode.endsWith('job') && { UpdateConfig: allAtOnce, RollbackConfig: allAtOnce }),
  };
}

export interface Task {
  ID: string;
  NodeID?: string;
  Slot?: number;
  DesiredState: string;
  Spec: Docker.ContainerTaskSpec;
  Status: { State: string; Err?: string };
}

export async function inspectService(swarm: Swarm, name: string) {
  return (await swarm.docker.getService(name).inspect()) as {
    ID: string;
    Version: { Index: number };
    Spec: ContainerService;
    UpdateStatus?: { State: string };
  };
}

export async function updateService(swarm: Swarm, spec: ContainerService, query: object = {}) {
  // The manager's own writes to the service, such as an update's progress, make a version out of date.
  for (let attempt = 1; ; attempt++) {
    const { Version } = await inspectService(swarm, spec.Name);
    try {
      await swarm.docker.getService(spec.Name).update({ _query: { version: Version.Index, ...query }, _body: spec });
      return;
    } catch (error) {
      if (attempt === 5 || !String(error).includes('update out of sequence')) throw error;
    }
  }
}

export async function listTasks(swarm: Swarm, name: string) {
  const { ID } = await inspectService(swarm, name);
  return (await swarm.docker.listTasks({ filters: { service: [ID] } })) as Task[];
}

export async function removeServices(swarm: Swarm) {
  for (const { ID } of await swarm.docker.listServices()) await swarm.docker.getService(ID).remove();
}

/** Waits until exactly `count` tasks run, all of `image` if that is given. */
export function runningTasks(swarm: Swarm, name: string, count: number, image?: string) {
  return until(`${String(count)} running tasks of ${name}`, async () => {
    const tasks = await listTasks(swarm, name);
    const running = tasks.filter(({ Status }) => Status.State === 'running');
    if (running.length === count && running.every(({ Spec }) => !image || Spec.ContainerSpec?.Image === image)) {
      return running;
    }
    throw new Error(JSON.stringify(tasks.map(({ Spec, Status }) => [Spec.ContainerSpec?.Image, Status])));
  });
}

const isPending = ({ Status }: Task) => Status.State === 'pending';
const isDecided = (task: Task) => task.Status.State !== 'new' && (!isPending(task) || task.Status.Err !== undefined);

/**
 * A global service that fits no node gets no task, which looks the same as not having been handled yet. Each
 * orchestrator takes its events in order, so it has handled ours once a later service has a task.
 */
export async function waitForOrchestrator(swarm: Swarm, mode: Mode) {
  const marker = serviceSpec('marker', { mode, placement: { Platforms: [{ OS: 'none', Architecture: 'none' }] } });
  await swarm.docker.createService({}, marker);
  await until('the orchestrator', async () => (await listTasks(swarm, marker.Name)).some(isDecided));
  await swarm.docker.getService(marker.Name).remove();
}

/**
 * What the scheduler made of a service: the nodes that were given a task, and the nodes on which a global task is
 * stuck, by name and sorted. After an update, `image` picks the new tasks.
 */
export async function scheduling(swarm: Swarm, name: string, image?: string) {
  const { Mode } = (await inspectService(swarm, name)).Spec;
  const replicas = Mode?.Replicated?.Replicas ?? Mode?.ReplicatedJob?.MaxConcurrent;
  if (replicas === undefined) await waitForOrchestrator(swarm, Mode?.Global ? 'global' : 'global job');

  const tasks = await until(`the scheduler to decide on ${name}`, async () => {
    const all = await listTasks(swarm, name);
    const current = all.filter(({ Spec }) => !image || Spec.ContainerSpec?.Image === image);
    // Jobs retry a failed task without end, so one decision for each replica or node has to do.
    const seats = (some: Task[]) => new Set(some.map((task) => (replicas ? task.Slot : task.NodeID))).size;
    const decided = current.filter(isDecided);
    if (seats(decided) >= (replicas ?? seats(current))) return decided;
    throw new Error(JSON.stringify(all.map(({ Spec, Status }) => [Spec.ContainerSpec?.Image, Status])));
  });
  const nodes = await swarm.nodes();
  const nodesOf = (some: Task[]) =>
    nodes
      .filter(({ ID }) => some.some(({ NodeID }) => NodeID === ID))
      .map(nodeName)
      .sort();
  return { admitted: nodesOf(tasks.filter((task) => !isPending(task))), stuck: nodesOf(tasks.filter(isPending)) };
}

/** Creates the service, and gives what the scheduler made of it. */
export async function schedule(swarm: Swarm, spec: ContainerService, auth: object = {}) {
  await swarm.docker.createService(auth, spec);
  return scheduling(swarm, spec.Name);
}

/** The result of `schedule` when these nodes, and no others, got a task. */
export const exactly = (...nodes: string[]) => ({ admitted: nodes.toSorted(), stuck: [] });
