import { placeFile, RegistryClient, staticCredentials } from 'image-placement';
import { expect, onTestFinished, test } from 'vitest';
import { startRegistry } from '../support/registry.js';
import { deployment, pullSecret } from './support.js';

const USER = { username: 'ci', password: 'right-password' };
const NAMES_IT = '      imagePullSecrets: [{ name: login }]\n';

async function setUp() {
  const registry = await startRegistry({ images: { 'app:1': 'linux/arm64' }, auth: { scheme: 'basic', ...USER } });
  return { registry, image: `${registry.host}/app:1` };
}

test('a Secret in the file serves the pods that name it, and no others', async () => {
  const { registry, image } = await setUp();
  const text = [deployment('named', image, NAMES_IT), deployment('other', image), pullSecret(registry.host, USER)];
  const { results, warnings } = await placeFile(text.join('---\n'), { fallback: 'unconstrained' });
  expect(results.map(({ images }) => images[0].decidedBy)).toEqual(['source', 'unconstrained']);
  expect(JSON.stringify(warnings)).not.toContain(USER.password);
});

test('a Secret of another namespace is not used', async () => {
  const { registry, image } = await setUp();
  const text = [deployment('a\n  namespace: shop', image, NAMES_IT), pullSecret(registry.host, USER, 'test')];
  await expect(placeFile(text.join('---\n'))).rejects.toMatchObject({ code: 'DENIED' });
});

test.each([
  ['is not sent when they work', USER.password, 'stale'],
  ['is tried when they are refused', 'stale', USER.password],
])('it comes after the other logins, so it %s', async (_, own, inFile) => {
  const { registry, image } = await setUp();
  const client = new RegistryClient({
    credentials: staticCredentials({ [registry.host]: { ...USER, password: own } }),
  });
  onTestFinished(() => client.close());
  const text = [pullSecret(registry.host, { ...USER, password: inFile }), deployment('a', image, NAMES_IT)];
  expect((await placeFile(text.join('---\n'), { sources: [client] })).changed).toBe(true);
  const sent = registry.requests
    .flatMap(({ headers }) => headers.authorization ?? [])
    .map((value) => atob(value.slice(6)));
  expect([...new Set(sent)]).toEqual([...new Set([`ci:${own}`, `ci:${USER.password}`])]);
});
