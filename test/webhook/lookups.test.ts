import { setTimeout as sleep } from 'node:timers/promises';
import { RegistryClient } from 'image-placement';
import { admissionHandler } from 'image-placement/webhook';
import { describe, expect, test, vi } from 'vitest';
import { sourceOf } from '../audit/support.js';
import { AMD, ARM64, windows } from '../support/answers.js';
import { silence, status, until } from '../support/faults.js';
import { admitted, KUBE_NODES } from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import { admit, pod, pullSecret, withSecrets } from './support.js';

const EVERY_NODE = KUBE_NODES.map(({ metadata }) => metadata.name);
/** Far longer than a test may take, so a pod that waited for it would fail the test. */
const LONG = { deadlineMs: 29_000 };
const SHORT = { timeoutMs: 100 };
const images = Object.fromEntries(['a', 'b', 'c', 'd', 'e', 'known'].map((name) => [`${name}:1`, [ARM64]]));

/** The default client refuses a loopback host, so this one is like it but for naming the test's registry. */
function handlerFor({ host }: { host: string }, options: object = {}) {
  const registry = new RegistryClient({ allowLocalHosts: false, hosts: { [host]: {} }, cache: { tagTtlMs: 30_000 } });
  return admissionHandler({ registry, ...options });
}

function gate() {
  let open!: () => void;
  return { opened: new Promise<void>((resolve) => (open = resolve)), open };
}

test('many pods of one image cost one look-up, and later ones none', async () => {
  const registry = await startRegistry({ images });
  const handle = handlerFor(registry);
  const create = () => admit(handle, pod(`${registry.host}/a:1`));
  const outcomes = [...(await Promise.all(Array.from({ length: 200 }, create))), await create()];
  expect(new Set(outcomes.map(({ stored }) => admitted(stored).join()))).toEqual(new Set(['arm64']));
  expect(registry.count('manifest', 'GET')).toBe(1);
});

test.each(['127.0.0.1', 'localhost'])('by default a pod cannot make the handler contact %s', async (name) => {
  const registry = await startRegistry({ images });
  const { patch, warnings } = await admit(admissionHandler(), pod(`${name}:${registry.port}/a:1`));
  expect([patch, warnings, registry.connections()]).toEqual([[], [expect.stringContaining('DENIED')], 0]);
});

test('`verify` applies', async () => {
  const registry = await startRegistry({ images: { 'a:1': [AMD, { platform: ARM64, absent: true }] } });
  const { stored, warnings } = await admit(handlerFor(registry, { verify: 'present' }), pod(`${registry.host}/a:1`));
  expect([admitted(stored), warnings]).toEqual([['amd64'], [expect.stringContaining('PLATFORM_ABSENT')]]);
});

test("no text of the registry's reaches a warning or a denial", async () => {
  const registry = await startRegistry({ images });
  registry.inject(status(403, {}, 'an internal page'));
  for (const options of [{}, { enforce: true, fallback: 'reject' as const }]) {
    const outcome = await admit(handlerFor(registry, options), pod(`${registry.host}/a:1`));
    expect(JSON.stringify([outcome.warnings, outcome.status])).toMatch(/^(?!.*internal).*DENIED/);
  }
});

describe('a slow registry', () => {
  test('gets the fallback, and its late answer serves the next pod, also from a source with no cache', async () => {
    const [{ opened, open }, table] = [gate(), sourceOf()];
    const slow = { name: 'slow', resolve: (image: string) => opened.then(() => table.resolve(image)) };
    const handle = admissionHandler({ sources: [slow], deadlineMs: 50, fallback: { platforms: [AMD] } });
    const first = await admit(handle, pod('arm:1'));
    expect([admitted(first.stored), first.warnings]).toEqual([
      ['amd64'],
      [expect.stringContaining('USED_FALLBACK: TIMEOUT')],
    ]);
    open();
    await sleep(20);
    expect([admitted((await admit(handle, pod('arm:1'))).stored), table.asked]).toEqual([['arm64'], ['arm:1']]);
  });

  test('costs no wait after three misses, while its known images and other hosts still place, until it answers', async () => {
    const [registry, other] = await Promise.all([startRegistry({ images }), startRegistry({ images })]);
    const handle = admissionHandler({
      ...LONG,
      registry: new RegistryClient({ timeoutMs: 120_000, cache: { tagTtlMs: 60_000 } }),
    });
    const nodesFor = async (name: string, context?: object, { host } = registry) =>
      admitted((await admit(handle, pod(`${host}/${name}:1`), {}, context)).stored);
    await nodesFor('known');
    const { opened, open } = gate();
    const heal = registry.inject(until(opened));

    for (const name of ['a', 'b', 'c']) {
      expect(await nodesFor(name, SHORT)).toEqual(EVERY_NODE);
      // An answer from the cache must not start the count again.
      expect(await nodesFor('known')).toEqual(['arm64']);
    }
    expect(await nodesFor('d')).toEqual(EVERY_NODE);
    other.inject(async (normal) => sleep(100, normal));
    expect(await nodesFor('a', undefined, other)).toEqual(['arm64']);

    heal();
    open();
    await vi.waitFor(async () => expect(await nodesFor('d')).toEqual(['arm64']), 10_000);
    registry.inject(async (normal) => sleep(100, normal));
    expect(await nodesFor('e')).toEqual(['arm64']);
  });

  test('is not shunned for the replicas of one image, nor for secrets that were slow', async () => {
    const table = sourceOf();
    const resolve = (image: string) =>
      image === 'hung:1' ? new Promise<never>(() => {}) : sleep(60).then(() => table.resolve(image));
    const handle = admissionHandler({ ...LONG, sources: [{ name: 'slow', resolve }] });
    await Promise.all([1, 2, 3, 4].map(() => admit(handle, pod('hung:1'), {}, SHORT)));
    expect(admitted((await admit(handle, pod('arm:1'))).stored)).toEqual(['arm64']);

    const registry = await startRegistry({ images });
    const { opened, open } = gate();
    registry.inject(until(opened), { on: ({ path }) => !path.includes('/known/') });
    registry.inject(async (normal) => sleep(60, normal));
    const hurried = handlerFor(registry, { ...LONG, pullSecrets: () => new Promise(() => {}) });
    for (const name of ['a', 'b', 'c'])
      await admit(hurried, pod(`${registry.host}/${name}:1`, withSecrets('pull')), {}, SHORT);
    expect(admitted((await admit(hurried, pod(`${registry.host}/known:1`))).stored)).toEqual(['arm64']);
    open();
  });

  test("cannot let one namespace use up the others' look-ups", async () => {
    const table = sourceOf();
    const resolve = (image: string) =>
      image.startsWith('hung.test') ? new Promise<never>(() => {}) : table.resolve(image);
    const handle = admissionHandler({ ...LONG, sources: [{ name: 'slow', resolve }] });
    await admit(
      handle,
      pod(Array.from({ length: 2100 }, (_, at) => `hung.test/app:${at}`)),
      { namespace: 'greedy' },
      SHORT,
    );
    expect(admitted((await admit(handle, pod('arm:1'))).stored)).toEqual(['arm64']);
  });

  test('lets a pod join a running look-up when no more may start', async () => {
    const [{ opened, open }, table] = [gate(), sourceOf()];
    const resolve = (image: string) =>
      image.startsWith('hung.test') ? new Promise<never>(() => {}) : opened.then(() => table.resolve(image));
    const handle = admissionHandler({ ...LONG, sources: [{ name: 'slow', resolve }] });
    await admit(handle, pod('arm:1'), {}, SHORT);
    await admit(handle, pod(Array.from({ length: 300 }, (_, at) => `hung.test/app:${at}`)), {}, SHORT);

    const joining = admit(handle, pod('arm:1'));
    // This pod asked second, so once it is refused the other has had its turn.
    expect(admitted((await admit(handle, pod('x86:1'))).stored)).toEqual(EVERY_NODE);
    open();
    expect([admitted((await joining).stored), table.asked]).toEqual([['arm64'], ['arm:1']]);
  });

  test('lets a stale answer that came too late for one pod place the next', async () => {
    const registry = await startRegistry({ images });
    const client = new RegistryClient({ timeoutMs: 1000, retries: 0, cache: { staleIfErrorMs: 60_000 } });
    const handle = admissionHandler({ registry: client });
    await vi.waitFor(
      async () => expect((await admit(handle, pod(`${registry.host}/a:1`))).warnings).toEqual([]),
      10_000,
    );
    registry.inject(silence);
    await vi.waitFor(async () => {
      const { stored, warnings } = await admit(handle, pod(`${registry.host}/a:1`), {}, SHORT);
      expect([admitted(stored), warnings]).toEqual([['arm64'], [expect.stringContaining('STALE_ANSWER')]]);
    }, 15_000);
  });

  test('ends when the signal aborts', async () => {
    const registry = await startRegistry({ images });
    const controller = new AbortController();
    registry.inject(() => controller.abort());
    const outcome = await admit(
      handlerFor(registry, { ...LONG, signal: controller.signal }),
      pod(`${registry.host}/a:1`),
    );
    expect([outcome.allowed, outcome.patch]).toEqual([true, []]);
  });
});

describe('pull secrets', () => {
  const login = { username: 'shop', password: 'opensesame' };

  test('and what they fetched serve only the pods that have the same logins', async () => {
    const registry = await startRegistry({ images, auth: login });
    const stored = { 'shop/pull': login, 'twin/other': login, 'rival/pull': { ...login, password: 'guess' } };
    const pullSecrets = async (namespace: string, names: string[]) =>
      names.map((name) => stored[`${namespace}/${name}`] && pullSecret(registry.host, stored[`${namespace}/${name}`]));
    const handle = handlerFor(registry, { pullSecrets });
    async function nodesFor(namespace: string, ...secrets: string[]) {
      const object = pod(`${registry.host}/a:1`, withSecrets(...secrets), { namespace: 'shop' });
      return admitted((await admit(handle, object, { namespace })).stored);
    }
    expect(await nodesFor('shop', 'missing', 'pull')).toEqual(['arm64']);
    const requests = registry.requests.length;
    expect([await nodesFor('twin', 'other'), registry.requests.length]).toEqual([['arm64'], requests]);
    expect([await nodesFor('shop'), await nodesFor('rival', 'pull'), await nodesFor('empty', 'pull')]).toEqual(
      Array(3).fill(EVERY_NODE),
    );
  });

  test.each([
    ['fail', () => Promise.reject(new Error('opensesame'))],
    ['hang', () => new Promise(() => {})],
    ['be no list', async () => 'opensesame'],
  ])('that %s leave a public image placed, with a warning', async (_, pullSecrets: any) => {
    const registry = await startRegistry({ images });
    const { stored, warnings } = await admit(
      handlerFor(registry, { pullSecrets }),
      pod(`${registry.host}/a:1`, withSecrets('pull')),
    );
    expect([admitted(stored), warnings]).toEqual([
      ['arm64'],
      [expect.stringMatching(/^(?!.*opensesame).*pull secrets could not be read/)],
    ]);
  });

  test("one login's 429 makes no other wait, and counts no miss against the host", async () => {
    const registry = await startRegistry({ images, auth: { ...login, scheme: 'basic' } });
    const greedy = { username: 'greedy', password: 'x' };
    const isGreedy = ({ headers }: any) => headers.authorization === `Basic ${btoa('greedy:x')}`;
    registry.inject(status(429, { 'retry-after': '60' }), { on: isGreedy });
    registry.inject(async (normal) => sleep(60, normal));
    const pullSecrets = async (namespace: string) => [pullSecret(registry.host, namespace === 'shop' ? login : greedy)];
    const controller = new AbortController();
    const handle = admissionHandler({
      ...LONG,
      pullSecrets,
      signal: controller.signal,
      registry: new RegistryClient({ timeoutMs: 120_000 }),
    });
    const create = (name: string, namespace: string, context?: object) =>
      admit(handle, pod(`${registry.host}/${name}:1`, withSecrets('pull')), { namespace }, context);

    await vi.waitFor(async () => {
      await create('a', 'greedy', { timeoutMs: 1000 });
      expect(registry.requests.some(isGreedy)).toBe(true);
    }, 10_000);
    for (const name of ['b', 'c']) await create(name, 'greedy', SHORT);
    expect(admitted((await create('d', 'greedy')).stored)).toEqual(EVERY_NODE);
    expect(admitted((await create('a', 'shop')).stored)).toEqual(['arm64']);
    controller.abort();
  });
});

describe('the outcome for a pod whose image an earlier pod had', () => {
  test('is what a new handler gives, whichever field differs', async () => {
    const registry = await startRegistry({ images: { ...images, 'mixed:1': [AMD, ARM64, windows(20348)] } });
    const [mixed, arm] = [`${registry.host}/mixed:1`, `${registry.host}/a:1`];
    const container = (fields: object) => ({ containers: [{ name: 'c0', image: mixed, ...fields }] });
    const pods = [
      pod(mixed),
      ...[{}, null, { 'image-placement/skip': 'true' }].map((annotations) => pod(mixed, {}, { annotations })),
      ...[
        { initContainers: [{ image: arm }] },
        {
          volumes: [
            { name: 'a', emptyDir: {} },
            { name: 'b', image: { reference: arm } },
          ],
        },
        { volumes: [{ name: 'b', image: { reference: arm } }] },
        { volumes: [{ name: 'a', hostPath: { path: '\\\\.\\pipe\\a' } }] },
        { volumes: 'none' },
        { nodeSelector: { 'kubernetes.io/os': 'linux' } },
        { os: { name: 'windows' } },
        { affinity: {} },
        { tolerations: [{ operator: 'Exists' }] },
        container({ securityContext: { privileged: true } }),
        container({ env: [{ name: 'A' }] }),
      ].map((fields) => pod(mixed, fields)),
    ];
    const options = { tolerate: true, pin: true };
    const handle = handlerFor(registry, options);
    for (const object of [...pods, ...pods])
      expect(await admit(handle, object)).toEqual(await admit(handlerFor(registry, options), object));
  });

  test('follows the tag once the answer for it has expired', async () => {
    const registry = await startRegistry({ images });
    const handle = admissionHandler({ registry: new RegistryClient({ cache: { tagTtlMs: 100 } }) });
    const nodesNow = async () => admitted((await admit(handle, pod(`${registry.host}/a:1`))).stored);
    expect(await nodesNow()).toEqual(['arm64']);
    registry.push('a:1', [AMD]);
    await sleep(150);
    expect(await nodesNow()).toEqual(['amd64']);
  });

  test('is no placement if the secret has gone', async () => {
    const login = { username: 'shop', password: 'opensesame' };
    const registry = await startRegistry({ images, auth: login });
    const secrets = [pullSecret(registry.host, login)];
    const handle = handlerFor(registry, { pullSecrets: async () => secrets.splice(0) });
    const nodesNow = async () =>
      admitted((await admit(handle, pod(`${registry.host}/a:1`, withSecrets('pull')))).stored);
    expect([await nodesNow(), await nodesNow()]).toEqual([['arm64'], EVERY_NODE]);
  });
});
