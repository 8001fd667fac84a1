import { describe, expect, test } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { PROFILES } from '../support/profiles.js';
import { startVendor } from '../support/vendor.js';

const BOTH = ['linux/amd64', 'linux/arm64'];
const WRONG = { username: 'ci', password: 'wrong-secret' };

describe.each(PROFILES)('$name', (profile) => {
  const hasPublic = profile.only !== 'private';
  const hasPrivate = profile.only !== 'public';
  const folder = hasPrivate ? 'private' : 'public';

  async function loggedIn() {
    const vendor = await startVendor(profile);
    return { vendor, ...connect(vendor, withLogins(vendor.login)) };
  }

  async function expectEveryShape({ vendor, resolve }: any, path: string) {
    for (const format of ['oci', 'docker'] as const) {
      for (const platforms of [BOTH, 'linux/arm/v7']) {
        const digest = vendor.push(`${path}/app:${format}`, platforms, format);
        // By digest first, so that the tag is also resolved with its content already known.
        for (const name of [`${path}/app@${digest}`, `${path}/app:${format}`]) {
          const image = await resolve(name);
          expect(image).toMatchObject({ digest, freshness: 'live', warnings: [] });
          expect(platformsOf(image)).toEqual([platforms].flat());
        }
      }
    }
  }

  if (hasPublic) {
    test('public images resolve with no login', async () => {
      const vendor = await startVendor(profile);
      await expectEveryShape({ vendor, ...connect(vendor) }, 'public');
    });

    test('a wrong login does not block a public image', async () => {
      const vendor = await startVendor(profile);
      const digest = vendor.push('public/app:1', BOTH);
      const image = await connect(vendor, withLogins(WRONG)).resolve('public/app:1');
      expect(image.digest).toBe(digest);
      // A registry that never asks for a login cannot refuse one.
      expect(image.warnings.map(({ code }) => code)).toEqual(profile.realm ? ['LOGIN_REFUSED'] : []);
    });
  }

  if (hasPrivate) {
    test('private images resolve with the login', async () => {
      await expectEveryShape(await loggedIn(), 'private');
    });

    test('a private image is denied with no login or a wrong one, and resolves with the next', async () => {
      const vendor = await startVendor(profile);
      const digest = vendor.push('private/app:1', BOTH);
      expect((await failure(connect(vendor).resolve('private/app:1'))).code).toBe('DENIED');
      expect((await failure(connect(vendor, withLogins(WRONG)).resolve('private/app:1'))).code).toBe('DENIED');
      const withWrong = [...vendor.requests, ...vendor.side.requests].filter(
        ({ headers }) => headers.authorization === `Basic ${btoa('ci:wrong-secret')}`,
      );
      // GHCR refuses a wrong password as it does a missing permission, so one more request tells them apart.
      expect(withWrong).toHaveLength(profile.name === 'GHCR' ? 2 : 1);
      expect((await connect(vendor, withLogins(WRONG, vendor.login)).resolve('private/app:1')).digest).toBe(digest);
    });

    test('a rotated password is picked up', async () => {
      const { vendor, resolve } = await loggedIn();
      const digest = vendor.push('private/app:1', BOTH);
      await resolve('private/app:1');
      vendor.login.password = 'second-secret';
      vendor.expireTokens();
      expect(await resolve('private/app:1')).toMatchObject({ digest, warnings: [] });
    });
  }

  test('a missing tag is not found, and a missing repository is not found or denied', async () => {
    const { vendor, resolve } = await loggedIn();
    vendor.push(`${folder}/app:1`, BOTH);
    expect((await failure(resolve(`${folder}/app:2`))).code).toBe('NOT_FOUND');
    expect((await failure(resolve(`${folder}/none:1`))).code).toBe(profile.hidesMissing ? 'DENIED' : 'NOT_FOUND');
    const digest = vendor.push(`${folder}/none:1`, BOTH);
    expect(await resolve(`${folder}/none:1`)).toMatchObject({ digest, warnings: [] });
  });

  if (profile.realm) {
    test.each([...(hasPublic ? ['public'] : []), ...(hasPrivate ? ['private'] : [])])(
      'a token for a %s image is reused, and replaced once it has expired',
      async (path) => {
        const vendor = await startVendor(profile);
        const { resolve } = connect(vendor, path === 'private' ? withLogins(vendor.login) : {});
        const [first, second] = [vendor.push(`${path}/app:1`, BOTH), vendor.push(`${path}/app:2`, 'linux/amd64')];
        await resolve(`${path}/app:1`);
        await resolve(`${path}/app:1`);
        expect(vendor.tokenRequests).toHaveLength(1);
        vendor.expireTokens();
        expect(await resolve(`${path}/app:1`)).toMatchObject({ digest: first, warnings: [] });
        vendor.expireTokens();
        expect(await resolve(`${path}/app:2`)).toMatchObject({ digest: second, warnings: [] });
        expect(vendor.tokenRequests).toHaveLength(3);
      },
    );
  }

  test('a moved tag shows at once, and a deleted one is gone', async () => {
    const { vendor, resolve } = await loggedIn();
    const name = `${folder}/app:1`;
    for (const platforms of [['linux/amd64'], BOTH, ['linux/amd64']]) {
      const digest = vendor.push(name, platforms);
      const image = await resolve(name);
      expect([image.digest, platformsOf(image)]).toEqual([digest, platforms]);
    }
    vendor.repository(`${folder}/app`).manifests.delete('1');
    expect((await failure(resolve(name))).code).toBe('NOT_FOUND');
  });

  test('many repositories resolve at once, with at most one token for each', async () => {
    const { vendor, resolve } = await loggedIn();
    const paths = Array.from({ length: 8 }, (_, at) => `${at % 2 ? folder : `team${at}`}/app${at}`);
    const names = paths.flatMap((path) => [`${path}:1`, `${path}:2`]);
    const digests = names.map((name, at) => vendor.push(name, at % 3 ? BOTH : 'linux/arm64'));
    const images = await Promise.all(names.map((name) => resolve(name)));
    expect(images.map(({ digest }) => digest)).toEqual(digests);
    expect(images.flatMap(({ warnings }) => warnings)).toEqual([]);
    expect(vendor.tokenRequests.length).toBeLessThanOrEqual(paths.length);
  });
});
