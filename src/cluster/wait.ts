import { PlacementError, withNote } from '../errors.js';
import { redact } from '../http/failure.js';
import { isTaskOf } from '../schedulers/swarm/stored.js';
import { sleep } from '../util/abort.js';
import { getIn, groupBy, isFields, textIn, unique } from '../util/data.js';
import { printable } from '../util/text.js';
import type { SwarmSession } from './swarm.js';

// Reads a service's tasks, and waits until they run or its job is done.

const [FIRST_POLL_MS, SLOWEST_POLL_MS] = [100, 1000];
/** Swarm takes a moment to start an update, and to make the tasks of a global service. */
const REACTION_MS = 1000;
/** Docker's own default for how long a new task must last before an update counts it as a success. */
const MONITOR_MS = 5000;
/** A task that depends on another service may fail once or twice before it comes up. */
const FAILURES_A_SLOT = 3;
/** A port or a reservation that an old task holds is free well within this. */
const UNSCHEDULED_MS = 30_000;
const MOST_QUOTES = 5;

interface Task {
  id: string;
  /** For a global service, the node. A slot has one task at a time. */
  slot: string;
  state: string;
  isWanted: boolean;
  problem: string | undefined;
  object: unknown;
}

async function readTasks(session: SwarmSession, id: string): Promise<Task[] | undefined> {
  return (await session.tasksOf(id))?.map((object) => ({
    id: String(getIn(object, ['ID'])),
    slot: String(Number(getIn(object, ['Slot'])) || textIn(object, ['NodeID'])),
    state: String(getIn(object, ['Status', 'State'])),
    isWanted: ['running', 'ready', 'complete'].includes(String(getIn(object, ['DesiredState']))),
    problem: textIn(object, ['Status', 'Err']),
    object,
  }));
}

export async function listTasks(session: SwarmSession, id: string): Promise<Task[]> {
  const tasks = await readTasks(session, id);
  if (tasks) return tasks;
  const message = 'The Docker Engine does not let us GET /tasks, which `wait` needs. Grant that permission.';
  throw new PlacementError('DENIED', message);
}

/**
 * Whether sending the same spec again would help. It resumes a paused update. It also replaces the login that Swarm
 * holds, which we cannot read, and which may be why the nodes reject the tasks.
 */
export async function isStalled(
  session: SwarmSession,
  service: unknown,
  login: () => Promise<unknown>,
): Promise<boolean> {
  if (updateStateOf(service).endsWith('paused')) return true;
  const tasks = (await readTasks(session, String(getIn(service, ['ID'])))) ?? [];
  const isRejected = (slot: Task[]): boolean =>
    slot.some(({ state }) => state === 'rejected') &&
    !slot.some(({ state }) => state === 'running' || state === 'complete');
  return (
    bySlot(tasks.filter(({ object }) => isTaskOf(object, service))).some(isRejected) && (await login()) !== undefined
  );
}

export interface Waiting {
  id: string;
  action: 'created' | 'updated' | 'unchanged';
  /** The service and its tasks as they were before the spec was submitted. */
  live: unknown;
  before: readonly Task[];
  /** What a message must not quote. */
  secrets: readonly string[];
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

export async function waitForTasks(session: SwarmSession, waiting: Waiting): Promise<void> {
  const { id, timeoutMs, signal } = waiting;
  const rollout = new Rollout(waiting);
  const whileWaiting = (error: unknown): never => {
    throw error instanceof PlacementError
      ? withNote(error, 'The service was deployed, but its tasks may not run.')
      : error;
  };
  for (;;) {
    const service = await session.get(`/services/${encodeURIComponent(id)}`).catch(whileWaiting);
    if (!isFields(service))
      throw new PlacementError(
        'TASK_FAILED',
        'The service was deployed, but was removed or hidden while we waited for it.',
      );
    rollout.see(service, await listTasks(session, id).catch(whileWaiting));
    const failure = rollout.failure();
    if (failure) throw rollout.error('TASK_FAILED', failure);
    const missing = rollout.whatIsMissing();
    if (!missing) return;
    const { elapsedMs } = rollout;
    if (elapsedMs >= timeoutMs) throw rollout.error('TIMEOUT', `after ${timeoutMs} ms ${missing}`);
    await sleep(Math.min(FIRST_POLL_MS + elapsedMs / 20, SLOWEST_POLL_MS, timeoutMs - elapsedMs), signal);
  }
}

/** What has become of a service since its spec was submitted. */
class Rollout {
  readonly #startedAt = performance.now();
  readonly #seenAt = new Map<string, number>();
  /** Swarm forgets old tasks, and a rollback makes the failed ones those of another spec. */
  readonly #failures = new Map<string, Task>();
  readonly #stateBefore: Map<string, string>;
  #service: unknown;
  #all: readonly Task[] = [];
  /** The tasks of the service's present spec. */
  #tasks: readonly Task[] = [];

  constructor(private readonly waiting: Waiting) {
    this.#stateBefore = new Map(waiting.before.map(({ id, state }) => [id, state]));
    // A task that ran before we came has proved itself, unless others have failed in its slot.
    for (const slot of bySlot(waiting.before).filter((tasks) => !tasks.some(({ state }) => state === 'failed')))
      for (const { id, state } of slot) if (state === 'running') this.#seenAt.set(`${id} ${state}`, -Infinity);
  }

  get elapsedMs(): number {
    return performance.now() - this.#startedAt;
  }

  see(service: unknown, all: readonly Task[]): void {
    this.#service = service;
    this.#all = all;
    this.#tasks = all.filter(({ object }) => isTaskOf(object, service));
    for (const task of all) {
      const key = `${task.id} ${task.state}`;
      if (!this.#seenAt.has(key)) this.#seenAt.set(key, performance.now());
      if (this.#isFailure(task.state) && !this.#isFailure(this.#stateBefore.get(task.id)))
        this.#failures.set(task.id, task);
    }
  }

  /** Why the service will not become ready, if that is clear by now. */
  failure(): string | undefined {
    const { action, live } = this.waiting;
    const update = updateStateOf(this.#service);
    // An update clears this state. Without one, it may tell of the rollback that led to our spec.
    const isOldRollback = action === 'unchanged' && updateStateOf(live).startsWith('rollback');
    if (update.startsWith('rollback') && !isOldRollback) return 'Swarm has rolled back the update';
    if (update.endsWith('paused')) return 'Swarm has paused the update';

    const failures = [...this.#failures.values()].filter(({ object }) => isTaskOf(object, this.#service));
    // Swarm gives up a failed task and makes its replacement in one step.
    const isAbandoned = (slot: Task[]): boolean =>
      slot.some(({ state }) => this.#isFailure(state)) && !slot.some((task) => task.isWanted || this.#isReady(task));
    if (
      bySlot(failures).some(({ length }) => length >= FAILURES_A_SLOT) ||
      (!this.#isChanging() && bySlot(this.#tasks).some(isAbandoned))
    )
      return 'its tasks fail';

    const isStuck = (task: Task): boolean =>
      task.isWanted && task.state === 'pending' && this.#ageOf(task) > UNSCHEDULED_MS;
    // A job's task may be waiting for the room that another takes.
    const isBusyJob = this.#isJob() && this.#tasks.some(({ state }) => state === 'running');
    const hasNoTask = this.#all.length === 0 && this.elapsedMs > UNSCHEDULED_MS;
    return hasNoTask || (this.#tasks.some(isStuck) && !isBusyJob) ? 'no node takes its tasks' : undefined;
  }

  /** What the service still waits for; `undefined` once it is ready. */
  whatIsMissing(): string | undefined {
    const ready = this.#tasks.filter((task) => this.#isReady(task));
    const count = this.#mode('Replicated', 'Replicas') ?? this.#mode('ReplicatedJob', 'TotalCompletions');
    // A global service needs a task on each node that Swarm has chosen.
    const chosen = [...ready, ...(this.#isJob() ? this.#tasks : this.#all).filter(({ isWanted }) => isWanted)];
    const needed = typeof count === 'number' ? count : Math.max(bySlot(chosen).length, 1);
    const done = this.#mode('ReplicatedJob') ? ready.length : bySlot(ready).length;
    if (done < needed) return `${done} of ${needed} tasks are ${this.#isJob() ? 'complete' : 'running'}`;
    return this.#isChanging() ? 'its update is still under way' : undefined;
  }

  error(code: 'TASK_FAILED' | 'TIMEOUT', problem: string): PlacementError {
    // Tasks that failed before we came are quoted only if none has failed since.
    const present = this.#tasks.filter(({ isWanted }) => isWanted || this.#failures.size === 0);
    const troubled = [...this.#failures.values(), ...present];
    const said = unique(troubled.flatMap((task) => task.problem ?? [])).slice(0, MOST_QUOTES);
    const quotes = said.map((text) => `"${redact(text, this.waiting.secrets)}"`).join(', ');
    const name = printable(String(getIn(this.#service, ['Spec', 'Name'])));
    const command = quotes ? `docker service logs ${name}` : `docker service ps --no-trunc ${name}`;
    const advice = `See \`${command}\`${code === 'TIMEOUT' ? ', or raise `wait`' : ''}.`;
    return new PlacementError(
      code,
      `${name} was deployed, but ${problem}. ${quotes && `Its tasks say ${quotes}. `}${advice}`,
    );
  }

  #isChanging(): boolean {
    const { action, timeoutMs } = this.waiting;
    const mayYetReact = action === 'updated' || (action === 'created' && this.#mode('GlobalJob') !== undefined);
    const isUpdating = ['updating', 'rollback_started'].includes(updateStateOf(this.#service));
    return isUpdating || (mayYetReact && this.elapsedMs < Math.min(REACTION_MS, timeoutMs));
  }

  #isReady(task: Task): boolean {
    if (task.state === 'complete') return !this.#isFailure(task.state);
    const monitorMs = Number(getIn(this.#service, ['Spec', 'UpdateConfig', 'Monitor'])) / 1e6 || MONITOR_MS;
    return (
      !this.#isJob() &&
      task.isWanted &&
      task.state === 'running' &&
      this.#ageOf(task) >= Math.min(monitorMs, MONITOR_MS)
    );
  }

  /** A task that exits with 0 has failed too, if Swarm starts it again. */
  #isFailure(state: string | undefined): boolean {
    const condition = textIn(this.#service, ['Spec', 'TaskTemplate', 'RestartPolicy', 'Condition']) ?? 'any';
    return (
      state === 'failed' || state === 'rejected' || (state === 'complete' && condition === 'any' && !this.#isJob())
    );
  }

  /** How long we have seen a task in its state. */
  #ageOf({ id, state }: Task): number {
    return performance.now() - Number(this.#seenAt.get(`${id} ${state}`));
  }

  #isJob(): boolean {
    return (this.#mode('ReplicatedJob') ?? this.#mode('GlobalJob')) !== undefined;
  }

  #mode(...path: string[]): unknown {
    return getIn(this.#service, ['Spec', 'Mode', ...path]);
  }
}

function bySlot(tasks: readonly Task[]): Task[][] {
  return [...groupBy(tasks, ({ slot }) => slot).values()];
}

function updateStateOf(service: unknown): string {
  return textIn(service, ['UpdateStatus', 'State']) ?? '';
}
