import { deployService } from 'image-placement';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AMD } from '../support/answers.js';
import { dump, failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { reply } from '../support/server.js';
import { edit, GLOBAL, service } from '../support/swarm.js';
import { type MockEngine, refusal, startEngine } from './engine.js';

type Step = (task: MockEngine['task'], service: any) => object[];

const JOB = { Mode: { ReplicatedJob: { MaxConcurrent: 2, TotalCompletions: 2 } } };
const crash = (id: string, task: MockEngine['task'], fields = {}) => task(id, 'failed', { Err: 'exit (3)', ...fields });

/** Each look at the tasks moves the clock on by `stepMs`. */
async function start(fields: object = {}, stepMs = 2000) {
  const [engine, registry] = await Promise.all([startEngine(), startRegistry({ images: { 'app:1': [AMD] } })]);
  const spec = service(`${registry.host}/app:1`, undefined, fields, { Env: ['KEY=top-secret-key'] });
  const now = performance.now.bind(performance);
  let skippedMs = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + skippedMs);
  // The pause between two looks grows with the clock, so it is cut short.
  const pause = globalThis.setTimeout;
  const timer = vi
    .spyOn(globalThis, 'setTimeout')
    .mockImplementation(((work: () => void, ms: number) => pause(work, skippedMs && ms <= 1000 ? 1 : ms)) as any);
  onTestFinished(() => [clock, timer].forEach((spy) => spy.mockRestore()));
  let looks = 0;
  return {
    engine,
    spec,
    changed: edit(spec, (task) => task.ContainerSpec.Env.push('NEW=1')),
    looks: () => looks,
    deploy: (wanted = spec, wait: boolean | number = true) => deployService(engine.docker, wanted, { wait }),
    /** Each step gives the tasks for one look. The last one stays. */
    script(...steps: Step[]) {
      engine.inject(/GET \/tasks/, () => {
        skippedMs += stepMs;
        return reply(200, steps[Math.min(looks++, steps.length - 1)](engine.task, engine.state.services[0]));
      });
    },
  };
}

test('waits until every replica has run for five seconds, although one fails twice first', async () => {
  const { deploy, script, looks } = await start({ Mode: { Replicated: { Replicas: 2 } } });
  const others: Step = (task) => [task('a', 'running', { Slot: 2 }), crash('b', task), crash('c', task)];
  script(
    () => [],
    (task, live) => [...others(task, live), task('d', 'starting')],
    (task, live) => [...others(task, live), task('d', 'running')],
  );
  expect([(await deploy()).action, looks()]).toEqual(['created', 6]);
});

test('a shorter Monitor shortens that', async () => {
  const { deploy, script, looks } = await start({ UpdateConfig: { Monitor: 1e9 } });
  script((task) => [task('a', 'running')]);
  await deploy();
  expect(looks()).toBe(2);
});

test('an unchanged service that runs is ready at once, also after a rollback', async () => {
  const { engine, spec, deploy, script, looks } = await start();
  await deploy(spec, false);
  engine.state.services[0].UpdateStatus = { State: 'rollback_completed' };
  script((task) => [task('a', 'running')]);
  expect([(await deploy()).action, looks()]).toEqual(['unchanged', 3]);
});

test('the tasks of the old spec do not count, and nor does an update that is under way', async () => {
  const { engine, spec, changed, deploy, script, looks } = await start({}, 6000);
  await deploy(spec, false);
  const old = engine.task('old', 'running');
  const during =
    (State: string): Step =>
    (task, live) => ((live.UpdateStatus = { State }), [task('new', 'running')]);
  script(
    () => [old],
    () => [old],
    during('updating'),
    during('updating'),
    during('completed'),
  );
  expect([(await deploy(changed)).action, looks()]).toEqual(['updated', 6]);
});

test('an update of the ports alone is not ready before Swarm has had time to start it', async () => {
  const { spec, deploy, script } = await start({}, 300);
  await deploy(spec, false);
  const running: Step = (task) => [task('a', 'running')];
  script(running, running, (task, live) => ((live.UpdateStatus = { State: 'paused' }), running(task, live)));
  const error = await failure(deploy({ ...spec, EndpointSpec: { Ports: [{ TargetPort: 80 }] } }));
  expect(error.message).toBe(
    'app was deployed, but Swarm has paused the update. See `docker service ps --no-trunc app`.',
  );
});

test('a rollback fails with what the tasks of our spec said', async () => {
  const { engine, spec, changed, deploy, script } = await start();
  await deploy(spec, false);
  const old = [engine.task('old', 'running'), crash('earlier', engine.task, { Err: 'an old story' })];
  script(
    () => old,
    (_, live) => ((live.UpdateStatus = { State: 'updating' }), old),
    (task, live) => {
      const failed = crash('new', task);
      Object.assign(live, { Spec: live.PreviousSpec, UpdateStatus: { State: 'rollback_started' } });
      return [...old, failed];
    },
  );
  expect(await failure(deploy(changed))).toMatchObject({
    code: 'TASK_FAILED',
    message:
      'app was deployed, but Swarm has rolled back the update. Its tasks say "exit (3)". See `docker service logs app`.',
  });
});

const pending = (task: MockEngine['task'], Slot = 1) => task('p', 'pending', { Slot, Err: 'no suitable node' });
const thrice = (state: string, Err?: string): Step[] =>
  ['a', 'b', 'c'].map((id) => (task) => [
    task(id, state, { Err, DesiredState: 'shutdown' }),
    task(`after-${id}`, 'ready'),
  ]);

test.each<[string, object, Step[], RegExp]>([
  [
    'three failures in a slot',
    {},
    thrice('failed', 'bad top-secret-key'),
    /its tasks fail\. Its tasks say "bad \*\*\*"\. See /,
  ],
  ['a task that keeps exiting with 0', {}, thrice('complete'), /its tasks fail\. See/],
  [
    'a failure that Swarm does not retry',
    {},
    [(task) => [task('a', 'rejected', { Err: 'No such image' })]],
    /No such image/,
  ],
  ['a job that fails', JOB, thrice('failed', 'exit (3)'), /its tasks fail.*exit \(3\)/],
  ['a task that no node takes', {}, [(task) => [pending(task)]], /no node takes its tasks.*no suitable node/],
  ['a global service that gets no task', GLOBAL, [() => []], /no node takes its tasks/],
])('%s fails the call', async (_, fields, steps, message) => {
  const { deploy, script } = await start(fields);
  script(...steps);
  const error = await failure(deploy());
  expect([error.code, error.message]).toEqual(['TASK_FAILED', expect.stringMatching(message)]);
  expect(dump(error)).not.toContain('top-secret');
});

test('an unchanged service whose task has failed for good fails at once', async () => {
  const { spec, deploy, script, looks } = await start();
  await deploy(spec, false);
  script((task) => [crash('a', task)]);
  expect([(await failure(deploy())).message, looks()]).toEqual([expect.stringContaining('exit (3)'), 3]);
});

test('a task that runs between two crashes is watched like a new one', async () => {
  const { spec, deploy, script } = await start();
  await deploy(spec, false);
  const between: Step = (task) => [crash('earlier', task), task('a', 'running')];
  script(between, between, between, ...thrice('failed', 'exit (3)'));
  expect((await failure(deploy())).code).toBe('TASK_FAILED');
});

test("a job is done when its present run is, however long a task waits for another's room", async () => {
  const { deploy, script, looks } = await start(JOB, 20_000);
  const run = (Index: number, ...tasks: object[]) => tasks.map((one) => ({ ...one, JobIteration: { Index } }));
  const busy: Step = (task, live) => {
    live.JobStatus = { JobIteration: { Index: 1 } };
    return [...run(0, task('x', 'complete'), task('y', 'complete')), ...run(1, task('a', 'running'), pending(task, 2))];
  };
  script(
    (task, live) => (busy(task, live), []),
    busy,
    busy,
    busy,
    (task) => run(1, task('a', 'complete'), task('p', 'complete', { Slot: 2 })),
  );
  await deploy();
  expect(looks()).toBe(5);
});

test.each([
  ['Global', 'running', 5],
  ['GlobalJob', 'complete', 2],
])('a %s service waits for each node that has a task', async (mode, goal, expected) => {
  const { deploy, script, looks } = await start({ Mode: { [mode]: {} } });
  const on =
    (state: string): Step =>
    (task) => [task('a', goal, { Slot: undefined }), task('b', state, { Slot: undefined, NodeID: 'other' })];
  script(on('preparing'), on(goal));
  await deploy();
  expect(looks()).toBe(expected);
});

test('a task that exits with 0 is done if Swarm does not start it again', async () => {
  const { spec, deploy, script } = await start();
  script((task) => [task('a', 'complete', { DesiredState: 'shutdown' })]);
  expect((await deploy(edit(spec, (task) => (task.RestartPolicy = { Condition: 'on-failure' })))).action).toBe(
    'created',
  );
});

test.each([
  [true, 300_000],
  [70_000, 70_000],
])('`wait: %s` ends after %i ms', async (wait, limit) => {
  const { spec, deploy, script } = await start({}, 50_000);
  script((task) => [task('a', 'preparing')]);
  const { code, message } = await failure(deploy(spec, wait));
  expect([code, message]).toEqual(['TIMEOUT', expect.stringContaining(`after ${limit} ms 0 of 1 tasks are running`)]);
  expect(message).toContain('raise `wait`');
});

test.each([
  ['is removed', /GET \/services\/service/, refusal(404, 'gone'), 'TASK_FAILED'],
  ['has tasks that we may not read', /GET \/tasks/, reply(403), 'DENIED'],
  ['loses its manager', /GET \/services\/service/, refusal(503, 'no leader'), 'UNREACHABLE'],
])('the error for a service that %s says that it was deployed', async (_, route, answer, code) => {
  const { engine, deploy } = await start();
  engine.inject(route, answer);
  const error = await failure(deploy());
  expect([error.code, error.message]).toEqual([code, expect.stringContaining('was deployed')]);
});

test('an abort ends the wait', async () => {
  const { engine, spec } = await start();
  const controller = new AbortController();
  engine.inject(/GET \/tasks/, () => controller.abort('stop'));
  await expect(deployService(engine.docker, spec, { wait: true, signal: controller.signal })).rejects.toBe('stop');
});
