import { resolveImages } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { isUnfinished } from '../../src/image/verified.js';
import { scratch } from '../offline/archives.js';
import { AMD, ARM64, ARM7, codes } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { platformsOf } from '../support/outcomes.js';
import { dockerHub, nexus } from '../support/profiles.js';
import { type RegistryOptions, startRegistry } from '../support/registry.js';
import { startVendor } from '../support/vendor.js';

// The check of presence that runs when `verify` is not set.

const [I386, ARM6, PPC, RISCV, S390] = ['386', 'arm/v6', 'ppc64le', 'riscv64', 's390x'].map((cpu) => `linux/${cpu}`);
const EIGHT = [I386, AMD, ARM6, ARM7, ARM64, PPC, RISCV, S390];
const LOGIN = { username: 'ci', password: 'secret' };
const MINUTE = 60_000;

function travelInTime(ms: number) {
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + ms);
  onTestFinished(() => clock.mockRestore());
}

async function setUp(platforms = EIGHT, options: object = {}, server: RegistryOptions = {}) {
  const registry = await startRegistry({ images: {}, ...server });
  const digest = registry.push('app:1', platforms, 'docker');
  const { manifests } = registry.repository('app');
  const entries: any[] = JSON.parse(Buffer.from(manifests.get('1')!.bytes).toString()).manifests;
  const names = new Map([
    ['1', 'tag'],
    [digest, 'index'],
    ...entries.map((entry, at): [string, string] => [entry.digest, platforms[at]]),
  ]);
  const { client } = connect(registry, options);
  return {
    registry,
    digest,
    lose: (...lost: string[]) => lost.forEach((one) => manifests.delete(entries[platforms.indexOf(one)].digest)),
    restore: () => registry.push('app:1', platforms, 'docker'),
    /** The answer, and the requests for manifests that it cost, sorted. */
    async ask(given: object = {}, name = 'app:1', asker = client) {
      registry.requests.length = 0;
      const answer = await asker.resolve(`${registry.host}/${name}`, given);
      const asked = registry.requests.filter(({ kind }) => kind === 'manifest');
      return { answer, sent: asked.map(({ method, reference }) => `${method} ${names.get(reference!)}`).sort() };
    },
  };
}

const heads = (...platforms: string[]) => platforms.map((platform) => `HEAD ${platform}`).sort();

test.each([
  ['amd64, arm64 and ARMv7', EIGHT, {}, [AMD, ARM64, ARM7]],
  ['any other entry, with no 32-bit ARM', ['linux/amd64/v3', S390, AMD, PPC], {}, [AMD, 'linux/amd64/v3']],
  ['what a fleet would pull', EIGHT, { fleet: [AMD, S390, PPC, ARM6] }, [AMD, S390, PPC, ARM6]],
  ['only what `platforms` allows too', EIGHT, { fleet: [AMD, S390], platforms: [S390, PPC] }, [S390]],
  ['no more for `platforms` than without it', EIGHT, { platforms: ['linux'] }, [AMD, ARM64, ARM7]],
  ['nothing if the fleet would pull nothing', [S390], { fleet: [AMD] }, []],
  ["everything for 'present'", EIGHT, { verify: 'present' }, EIGHT],
  ['nothing for `false`', EIGHT, { verify: false }, []],
])('it asks for %s', async (_, platforms, options, expected) => {
  const { answer, sent } = await (await setUp(platforms)).ask(options);
  expect([sent, platformsOf(answer), answer.warnings]).toEqual([['GET tag', ...heads(...expected)], platforms, []]);
  expect(isUnfinished(answer)).toBe(false);
});

test('one absent entry has all the others checked, but none outside a fleet', async () => {
  const { ask, lose } = await setUp();
  lose(ARM7, S390);
  expect(platformsOf((await ask()).answer)).toEqual([I386, AMD, ARM6, ARM64, PPC, RISCV]);
  const { answer, sent } = await ask({ fleet: [AMD, ARM7] });
  expect([sent, codes(answer)]).toEqual([heads(ARM7, 'tag'), ['PLATFORM_ABSENT']]);
});

test('an index too long to check is left unfinished once an entry is absent', async () => {
  const { ask, lose } = await setUp([AMD, ARM64, ...Array.from({ length: 300 }, (_, at) => `linux/cpu${at}`)]);
  lose(ARM64);
  const { answer, sent } = await ask({ fleet: [AMD, ARM64] });
  expect([sent.length, answer.platforms.length, isUnfinished(answer)]).toEqual([5, 301, true]);
});

describe('a warm look-up', () => {
  test('costs one HEAD for a tag and none for a digest, for an hour', async () => {
    const { ask, lose, digest } = await setUp();
    await ask();
    lose(ARM64);
    travelInTime(59 * MINUTE);
    expect([(await ask()).sent, (await ask({}, `app@${digest}`)).sent]).toEqual([['HEAD tag'], []]);
    travelInTime(2 * MINUTE);
    expect(platformsOf((await ask({}, `app@${digest}`)).answer)).not.toContain(ARM64);
  });

  test("takes what an explicit 'present' has found since", async () => {
    const { ask, lose } = await setUp([AMD, ARM64]);
    await ask();
    lose(ARM64);
    await ask({ verify: 'present' });
    expect(platformsOf((await ask()).answer)).toEqual([AMD]);
  });

  test('costs as little in another process with the same login', async () => {
    const cache = { directory: scratch() };
    const { registry, ask } = await setUp(EIGHT, { cache, ...withLogins(LOGIN) });
    await ask();
    const cost = async (options: object) =>
      (await ask({}, 'app:1', connect(registry, { cache, ...options }).client)).sent;
    expect([await cost(withLogins(LOGIN)), (await cost({})).length]).toEqual([['HEAD tag'], 4]);
  });

  test('of a sparse index costs a HEAD for each gap, and sees it filled at once', async () => {
    const { ask, lose, restore } = await setUp([AMD, ARM64], withLogins(LOGIN), { auth: LOGIN });
    lose(ARM64);
    await ask();
    const { answer, sent } = await ask();
    expect([platformsOf(answer), sent]).toEqual([[AMD], heads(ARM64, 'tag')]);
    restore();
    expect(platformsOf((await ask()).answer)).toEqual([AMD, ARM64]);
  });

  test('sees a gap filled within a minute where every HEAD gets 404', async () => {
    const vendor = await startVendor(nexus);
    vendor.push('app:1', [AMD, { platform: ARM64, absent: true }] as any);
    const { resolve } = connect(vendor);
    expect(platformsOf(await resolve('app:1'))).toEqual([AMD]);
    vendor.push('app:1', [AMD, ARM64]);
    travelInTime(MINUTE);
    expect(platformsOf(await resolve('app:1'))).toEqual([AMD, ARM64]);
  });
});

test('a stale login does not hide a gap in a public image', async () => {
  const vendor = await startVendor(dockerHub);
  vendor.push('app:1', [AMD, { platform: ARM64, absent: true }] as any);
  const answer = await connect(vendor, withLogins(LOGIN)).resolve('app:1');
  expect([platformsOf(answer), codes(answer)]).toEqual([[AMD], ['LOGIN_REFUSED', 'PLATFORM_ABSENT']]);
});

describe('a check that cannot finish', () => {
  test.each([
    ['hangs', faults.silence],
    ['gets 429', faults.status(429)],
    ['is told to wait', faults.status(429, '', { 'retry-after': '50' })],
    ['gets 503', faults.status(503)],
    ['loses its connection', faults.reset],
  ])('because a HEAD %s leaves the declared platforms, with no warning and no GET', async (_, fault) => {
    // A look-up that waited for `timeoutMs` would outlast the test.
    const { registry, ask } = await setUp([AMD, ARM64], { timeoutMs: 600_000 });
    const lift = registry.inject(fault, { method: 'HEAD' });
    const { answer } = await ask();
    expect([platformsOf(answer), answer.warnings, isUnfinished(answer)]).toEqual([[AMD, ARM64], [], true]);
    expect(answer.manifests.map(({ finding }) => finding)).toEqual(Array(2).fill({ verdict: 'unfinished' }));
    expect(registry.count('manifest', 'GET')).toBe(1);
    lift();
    expect(isUnfinished((await ask()).answer)).toBe(false);
  });

  test('keeps a gap that it has found before', async () => {
    const { registry, ask, lose } = await setUp([AMD, ARM64], { retries: 0 });
    lose(ARM64);
    await ask();
    registry.inject(faults.status(503), { on: ({ reference }) => reference !== '1' });
    expect(platformsOf((await ask()).answer)).toEqual([AMD]);
  });

  test('is given up for the rest of a batch if no HEAD is answered', async () => {
    const names = Array.from({ length: 200 }, (_, at) => `app${at}:1`);
    const registry = await startRegistry({ images: Object.fromEntries(names.map((name) => [name, [AMD]])) });
    registry.inject(faults.silence, { method: 'HEAD' });
    const { client } = connect(registry, { concurrency: 8 });
    const answers = await resolveImages(
      names.map((name) => `${registry.host}/${name}`),
      { sources: [client] },
    );
    expect([...answers.values()].map((answer: any) => answer.code ?? isUnfinished(answer))).toEqual(
      Array(200).fill(true),
    );
    expect(registry.count('manifest', 'HEAD')).toBeLessThan(50);
  });

  test('includes that of a stale answer, unless its entries are still trusted', async () => {
    const { registry, ask } = await setUp([AMD, ARM64], { retries: 0, cache: { staleIfErrorMs: 120 * MINUTE } });
    await ask();
    registry.inject(faults.status(503));
    expect([isUnfinished((await ask()).answer), isUnfinished((await ask({ verify: false })).answer)]).toEqual([
      false,
      true,
    ]);
    travelInTime(61 * MINUTE);
    const { answer, sent } = await ask();
    expect([isUnfinished(answer), codes(answer), sent]).toEqual([true, ['STALE_ANSWER'], ['GET tag', 'HEAD tag']]);
  });
});
