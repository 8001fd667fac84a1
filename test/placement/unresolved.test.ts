import { placeFile, placeService, placeWorkload } from 'image-placement';
import { describe, expect, test, vi } from 'vitest';
import { AMD, ARM64, codes } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import * as kube from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { admitted, edit, GLOBAL, imageOf, service } from '../support/swarm.js';

// The table "When an image does not resolve", against a registry that needs a login.

const LOGIN = { username: 'ci', password: 'right' };
const fallback = { platforms: [ARM64] };
const decidedBy = ({ images }: any) => images[0].decidedBy;

async function start() {
  const registry = await startRegistry({ images: { 'app:1': [AMD, ARM64], 'app:2': [AMD] }, auth: LOGIN });
  const using = (...logins: (typeof LOGIN)[]) => [connect(registry, { retries: 0, ...withLogins(...logins) }).client];
  return { registry, using, image: `${registry.host}/app:1` };
}

type Lab = Awaited<ReturnType<typeof start>>;

/** Each breaks the look-up of `app:1`, and gives the sources to place with. */
const COULD_NOT_LOOK: [string, (lab: Lab) => any[]][] = [
  ['an outage', ({ registry, using }) => (registry.inject(faults.status(503)), using(LOGIN))],
  [
    "a cache's failed upstream",
    ({ registry, using }) => (registry.inject(faults.status(424), { on: 'manifest' }), using(LOGIN)),
  ],
  [
    'a web page for a manifest',
    ({ registry, using }) => (
      registry.inject(() => ({ status: 200, body: '<html>' }), { on: 'manifest' }),
      using(LOGIN)
    ),
  ],
  ['a private image, and no login', ({ using }) => using()],
  ['an air gap', () => []],
];
const MISTAKES: [string, (lab: Lab) => any[], string][] = [
  ['a missing tag', ({ registry, using }) => (registry.repository('app').manifests.clear(), using(LOGIN)), 'NOT_FOUND'],
  ['a wrong password', ({ using }) => using({ ...LOGIN, password: 'wrong' }), 'DENIED'],
  [
    'a login that cannot be read',
    ({ registry }) => [connect(registry, { credentials: () => Promise.reject(new Error('locked')) }).client],
    'CREDENTIALS',
  ],
];

describe.each(COULD_NOT_LOOK)('with %s', (_, breakIt) => {
  test('a new spec gets the fallback, or else its own constraints, or else the error', async () => {
    const lab = await start();
    const sources = breakIt(lab);
    expect(admitted((await placeService(service(lab.image), { sources, fallback })).spec)).toEqual(['aarch64']);
    const selected = kube.deployment(lab.image, { nodeSelector: { [kube.ARCH]: 'amd64' } });
    expect(decidedBy(await placeWorkload(selected, { sources }))).toBe('spec');
    await failure(placeService(service(lab.image), { sources }));
  });

  test('nothing that runs changes, whether or not we placed it', async () => {
    const lab = await start();
    const [web, agent, pod] = [service(lab.image), service(lab.image, undefined, GLOBAL), kube.deployment(lab.image)];
    const good = { sources: lab.using(LOGIN) };
    const cases = [
      ...(await Promise.all([web, agent].map(async (spec) => [spec, (await placeService(spec, good)).spec]))),
      [pod, (await placeWorkload(pod, { ...good, pin: true })).spec],
      ...[web, agent, pod].map((spec) => [spec, spec]),
      [agent, service(lab.image, { Platforms: [{ OS: 'linux', Architecture: 'amd64' }] }, GLOBAL)],
    ];
    const sources = breakIt(lab);
    for (const [spec, previous] of cases) {
      const place: any = spec === pod ? placeWorkload : placeService;
      for (const more of [{}, { fallback }, { fallback: 'unconstrained' }, { fallback, fleet: [AMD, ARM64] }]) {
        const placed = await place(spec, { sources, previous, ...more });
        expect([placed.spec, placed.restarts, codes(placed)]).toEqual([previous, false, ['USED_PREVIOUS']]);
      }
      await failure(place(spec, { sources, previous, fallback: 'reject' }));
    }
    const live = { ...pod, metadata: { name: 'app', uid: '1' } };
    expect(await placeWorkload(live, { sources, fallback })).toMatchObject({ changed: false, restarts: false });
  });
});

describe.each(MISTAKES)('%s', (_, breakIt, code) => {
  test('is the error, whatever a fixed fallback, a selector or `previous` says', async () => {
    const lab = await start();
    const previous = (await placeService(service(lab.image), { sources: lab.using(LOGIN) })).spec;
    const sources = breakIt(lab);
    const attempts = [
      ...[{ fallback }, { fallback: 'unconstrained' as const }, { fallback, previous }].map((more) =>
        placeService(service(lab.image), { sources, ...more }),
      ),
      placeWorkload(kube.deployment(lab.image, { nodeSelector: { [kube.ARCH]: 'amd64' } }), { sources }),
      placeFile(`services:\n  web:\n    image: ${lab.image}\n`, { sources, fallback }),
    ];
    for (const error of await Promise.all(attempts.map(failure))) expect(error.code).toBe(code);
  });

  test('leaves a pinned digest with our record as it is', async () => {
    const lab = await start();
    const { spec } = await placeService(service(lab.image), { sources: lab.using(LOGIN) });
    const placed = await placeService(spec, { sources: breakIt(lab), fallback });
    expect([placed.changed, codes(placed)]).toEqual([false, ['USED_PREVIOUS']]);
  });

  test('is covered by `fallbackOn` or by a function, and the running pin stays', async () => {
    const lab = await start();
    const previous = (await placeService(service(lab.image), { sources: lab.using(LOGIN) })).spec;
    const sources = breakIt(lab);
    const decide = vi.fn(() => fallback);
    for (const more of [{ fallback, fallbackOn: [code as any] }, { fallback: decide }]) {
      const { spec } = await placeService(service(lab.image), { sources, previous, ...more });
      expect([admitted(spec), imageOf(spec)]).toEqual([['aarch64'], imageOf(previous)]);
    }
    expect(decide).toHaveBeenCalledWith(lab.image, expect.objectContaining({ code }));
    const selected = kube.deployment(lab.image, { nodeSelector: { [kube.ARCH]: 'amd64' } });
    expect((await failure(placeWorkload(selected, { sources, fallback: () => undefined }))).code).toBe(code);
    expect((await failure(placeWorkload(selected, { sources, fallback, fallbackOn: ['TLS'] }))).code).toBe(code);
  });

  test('gives way to an override, with a warning', async () => {
    const lab = await start();
    const placed = await placeService(service(lab.image), { sources: breakIt(lab), overrides: { '*': [AMD] } });
    expect([admitted(placed.spec), codes(placed)]).toEqual([['x86_64'], ['USED_OVERRIDE']]);
  });

  test('is no error for an image that is never pulled', async () => {
    const lab = await start();
    const sources = breakIt(lab);
    const pod = kube.edit(kube.deployment(lab.image), ({ containers }) => (containers[0].imagePullPolicy = 'Never'));
    for (const more of [{}, { fallback }, { fallback: 'reject' as const }]) {
      const placed = await placeWorkload(pod, { sources, ...more });
      expect([placed.changed, codes(placed)]).toEqual([false, ['LOCAL_IMAGE']]);
    }
  });
});

test('a rollback in an outage is placed as the `PreviousSpec` of the inspected service was', async () => {
  const { registry, using, image } = await start();
  const sources = using(LOGIN);
  const [PreviousSpec, Spec] = await Promise.all(
    [image, `${registry.host}/app:2`].map(async (name) => (await placeService(service(name), { sources })).spec),
  );
  const previous = { ID: 'id', Spec, PreviousSpec };
  registry.push('app:1', [AMD]);
  expect(admitted((await placeService(service(image), { sources, previous })).spec)).toEqual(['x86_64']);

  registry.inject(faults.status(503));
  expect(await placeService(service(image), { sources, previous })).toMatchObject({
    spec: PreviousSpec,
    restarts: true,
  });
  const { text } = await placeFile(JSON.stringify(service(image)), { sources, previous: JSON.stringify([previous]) });
  expect(JSON.parse(text)).toEqual(PreviousSpec);
  await failure(placeService(service(image), { sources, previous: Spec }));
});

describe('in an outage, the edits of the user still count', () => {
  const down = async () => {
    const lab = await start();
    const sources = lab.using(LOGIN);
    const swarmSpec = (await placeService(service(lab.image), { sources })).spec;
    const selector = { nodeSelector: { [kube.OS]: 'linux', [kube.ARCH]: 'amd64' } };
    const object = (await placeWorkload(kube.deployment(`${lab.registry.host}/app:2`, selector), { sources })).spec;
    lab.registry.inject(faults.status(503));
    return { sources, swarmSpec, object };
  };

  test('a new constraint is rewritten, and a new limit is applied', async () => {
    const { sources, swarmSpec } = await down();
    const edited = edit(swarmSpec, ({ Placement }) => (Placement.Constraints = ['node.platform.arch==amd64']));
    expect(admitted((await placeService(edited, { sources })).spec)).toEqual(['x86_64']);
    expect(admitted((await placeService(swarmSpec, { sources, platforms: [ARM64] })).spec)).toEqual(['aarch64']);
  });

  test('a selector that our rules relied on is replaced by a rule of ours', async () => {
    const { sources, object } = await down();
    const edited = kube.edit(object, (pod) => delete pod.nodeSelector);
    for (const previous of [undefined, object])
      expect(kube.admitted((await placeWorkload(edited, { sources, previous })).spec)).toEqual(['amd64']);
  });
});

test('a private image with no login does not keep a live pod from being placed by its other images', async () => {
  const [{ using, image }, open] = [await start(), await startRegistry({ images: { 'tool:1': [AMD] } })];
  const pod = kube.deployment([image, `${open.host}/tool:1`]);
  expect(kube.admitted((await placeWorkload(pod, { sources: using(), previous: pod })).spec)).toEqual(['amd64']);
});
