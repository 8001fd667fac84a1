import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type Docker from 'dockerode';
import { checkSwarmNodes, findImages, type Placed, placeService, type RegistryClient } from 'image-placement';

type Wanted = Docker.ServiceSpec & { Name: string };
type PlacedService = Placed<Docker.ServiceSpec>;

const MAX_ATTEMPTS = 5;
const POLL_MS = 500;

/** Deploys the service if some node can run it, and waits until it runs or its job is done. */
export async function deployAndWait(
  docker: Docker,
  registry: RegistryClient,
  wanted: Wanted,
  timeoutMs = 300_000,
): Promise<PlacedService> {
  const nodes = await docker.listNodes();
  let fitting: string[] = [];
  let schedulable = 0;
  const placed = await deploy(docker, registry, wanted, (candidate) => {
    const { eligible, rejected, summary, warnings } = checkSwarmNodes(candidate, nodes);
    for (const { message } of warnings) console.warn(message);
    const reasons = rejected.map(({ name, reasons: [first] }) => `\n${name}: ${first?.message ?? ''}`);
    if (eligible.length === 0) throw new Error(`${wanted.Name} was not deployed: ${summary}${reasons.join('')}`);
    schedulable = eligible.length;
    // A paused node takes no new task, but keeps those that it has.
    const paused = rejected.filter(({ reasons }) => reasons.every(({ code }) => code === 'UNAVAILABLE'));
    fitting = [...eligible, ...paused].map(({ id }) => id);
  });

  const deadline = Date.now() + timeoutMs;
  for (;;) {
    // The wait comes first, because Swarm takes a moment to mark an update as under way.
    await sleep(POLL_MS);
    const awaited = await whatIsMissing(docker, wanted.Name, fitting, schedulable);
    if (awaited === undefined) return placed;
    if (Date.now() > deadline) throw new Error(`${wanted.Name} is not ready after ${timeoutMs} ms: ${awaited}`);
  }
}

/** Creates the service, or updates it if it exists. `check` may throw to stop it. */
export async function deploy(
  docker: Docker,
  registry: RegistryClient,
  wanted: Wanted,
  check?: (placed: PlacedService) => void,
): Promise<PlacedService> {
  const [image] = findImages(wanted);
  for (let attempt = 1; ; attempt += 1) {
    // The name filter matches prefixes.
    const services = await docker.listServices({ filters: { name: [wanted.Name] } });
    const live = services.find(({ Spec }) => Spec?.Name === wanted.Name);

    // With `previous`, a registry outage keeps the live placement and pin, so nothing restarts.
    const placed = await placeService<Docker.ServiceSpec>(wanted, { sources: [registry], previous: live?.Spec });
    check?.(placed);
    const authconfig = image === undefined ? undefined : await registry.authFor(image);
    try {
      // Without _query and _body, dockerode also puts the whole spec, secrets included, in the URL.
      if (live)
        await docker
          .getService(live.ID)
          .update({ _query: { version: live.Version?.Index }, _body: placed.spec, authconfig });
      // The login goes first. As a field of the spec it compiles, and is lost.
      else await docker.createService(authconfig ?? {}, placed.spec);
    } catch (error) {
      // Someone else wrote to the service, or created it, after we read it. So we read it and place it again.
      if (attempt < MAX_ATTEMPTS && /update out of sequence|name conflicts/.test(String(error))) continue;
      throw error;
    }
    for (const { message } of placed.warnings) console.warn(message);
    return placed;
  }
}

// The fields of a service and of a task that we read. dockerode's types lack some of them.
interface LiveService {
  ID: string;
  Spec: Docker.ServiceSpec & { TaskTemplate: Record<string, unknown> };
  UpdateStatus?: { State: string; Message: string };
  JobStatus?: { JobIteration: { Index?: number } };
}
interface Task {
  NodeID?: string;
  DesiredState: string;
  Spec: Record<string, unknown>;
  Status: { State: string; Err?: string };
  JobIteration?: { Index?: number };
}

/** Says what the service still waits for, or gives `undefined` once it is ready. */
async function whatIsMissing(
  docker: Docker,
  name: string,
  fitting: string[],
  schedulable: number,
): Promise<string | undefined> {
  const { ID, Spec, UpdateStatus, JobStatus } = (await docker.getService(name).inspect()) as LiveService;
  if (UpdateStatus && /paused|rollback/.test(UpdateStatus.State)) throw new Error(`${name}: ${UpdateStatus.Message}`);

  // Just after an update the old tasks still run, so only those of this spec, on a node that fits, are counted.
  const isCurrent = (task: Task): boolean =>
    task.JobIteration?.Index === JobStatus?.JobIteration.Index &&
    ['ContainerSpec', 'Resources', 'Networks', 'LogDriver', 'RestartPolicy', 'ForceUpdate'].every((field) =>
      isDeepStrictEqual(task.Spec[field], Spec.TaskTemplate[field]),
    );
  const tasks = ((await docker.listTasks({ filters: { service: [ID] } })) as Task[]).filter(isCurrent);
  const goal = JobStatus ? 'complete' : 'running';
  const ready = tasks.filter(
    ({ NodeID = '', DesiredState, Status }) =>
      DesiredState === goal && Status.State === goal && fitting.includes(NodeID),
  );
  const needed = Spec.Mode?.Replicated?.Replicas ?? Spec.Mode?.ReplicatedJob?.TotalCompletions ?? schedulable;
  if (ready.length >= needed && UpdateStatus?.State !== 'updating') return undefined;
  const errors = new Set(tasks.flatMap(({ Status }) => Status.Err ?? []));
  return [`${ready.length} of ${needed} tasks are ${goal}`, ...errors].join('; ');
}
