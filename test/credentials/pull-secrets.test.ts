import { parseReference, pullSecretCredentials } from 'image-placement';
import { expect, test } from 'vitest';
import { auths, base64, pullSecret } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';

const CONFIG = auths({ 'reg.example': 'ci:pw' });
const LOGIN = { username: 'ci', password: 'pw' };
const ask = async (secrets: any[], image = 'reg.example/team/app') =>
  pullSecretCredentials(secrets)(parseReference(image));
const users = async (secrets: any[], image?: string) => (await ask(secrets, image)).map((each: any) => each.username);

test.each([
  ['reg.example', 'reg.example/app', true],
  ['https://reg.example/v1/', 'reg.example/app', true],
  ['http://reg.example/v2/team', 'reg.example/team/app', true],
  ['reg.example/team', 'reg.example/team-b/app', true],
  ['reg.example/team/', 'reg.example/team-b/app', false],
  ['reg.example/team', 'reg.example/other/app', false],
  ['*.example.com', 'a.example.com/app', true],
  ['*.example.com', 'example.com/app', false],
  ['*.example.com', 'a.b.example.com/app', false],
  ['*.example.com', 'a.example.com.other.example/app', false],
  ['*.*.example.com', 'a.b.example.com/app', true],
  ['*-docker.example', 'eu-docker.example/app', true],
  ['eu-*-d*r.example', 'eu-west-docker.example/app', true],
  ['eu-*-x*.example', 'eu-west-docker.example/app', false],
  ['ab*ba.example', 'aba.example/app', false],
  ['us-*.example', 'eu-docker.example/app', false],
  ['*.example:5000', 'reg.example:5000/app', true],
  ['*.example', 'reg.example:5000/app', false],
  ['reg.*', 'reg.example:5000/app', false],
  ['reg.example:5000', 'reg.example/app', false],
  ['[::1]:5000', '[::1]:5000/app', true],
  ['https://index.docker.io/v1/', 'nginx', true],
  ['docker.io/library', 'nginx', true],
  ['https://index.docker.io/v1/', 'reg.example/app', false],
])('the key %s for %s: %s', async (key, image, fits) => {
  expect(await ask([pullSecret(auths({ [key]: 'ci:pw' }))], image)).toEqual(fits ? [LOGIN] : []);
});

test("gives every match, in the kubelet's order", async () => {
  const secrets = [
    pullSecret(auths({ '*.example': 'wild:pw', 'reg.example': 'first:pw' })),
    pullSecret(auths({ 'reg.example': 'second:pw', 'reg.example/team': 'team:pw' })),
  ];
  expect(await users(secrets)).toEqual(['team', 'first', 'second', 'wild']);
});

test('index.docker.io serves Docker Hub only when nothing else matches', async () => {
  const secrets = [pullSecret(auths({ 'index.docker.io': 'index:pw', 'docker.io/team': 'team:pw' }))];
  expect(await users(secrets, 'team/app')).toEqual(['team']);
  expect(await users(secrets, 'nginx')).toEqual(['index']);
});

test.each([
  ['.dockercfg', { type: 'kubernetes.io/dockercfg', data: { '.dockercfg': base64(JSON.stringify(CONFIG.auths)) } }],
  ['stringData over data', { ...pullSecret({}), stringData: { '.dockerconfigjson': JSON.stringify(CONFIG) } }],
  ['no type', { data: pullSecret(CONFIG).data }],
  ['a BOM', { data: { '.dockerconfigjson': base64(`\uFEFF${JSON.stringify(CONFIG)}`) } }],
  ['plain fields', pullSecret({ auths: { 'reg.example': { ...LOGIN, email: 'ci@example.com' } } })],
])('reads a Secret with %s', async (_name, secret) => {
  expect(await ask([undefined, secret])).toEqual([LOGIN]);
});

test('ignores what the kubelet ignores: other types, tokens and helpers', async () => {
  const tokens = { credsStore: 'missing', auths: { 'reg.example': { identitytoken: 'a', registrytoken: 'b' } } };
  expect(await ask([{ ...pullSecret(CONFIG), type: 'Opaque' }, pullSecret(tokens)])).toEqual([]);
});

test.each([
  [{ ...pullSecret({}, 'team'), data: { '.dockerconfigjson': base64('{hunter2') } }, /Secret "team".*not a JSON/],
  [{ type: 'kubernetes.io/dockerconfigjson' }, /Secret 1: it has no .dockerconfigjson/],
  [{ name: 'pull' }, /the whole Secret/],
  [pullSecret(auths({ 'reg.example': 'hunter2' })), /not user:password/],
])('a broken Secret is named, unless another has the login: %#', async (secret, problem) => {
  const error = await failure(ask([secret]));
  expect(error).toMatchObject({ code: 'CREDENTIALS', message: expect.stringMatching(problem) });
  expect(dump(error)).not.toContain('hunter2');
  expect(await ask([secret, pullSecret(CONFIG)])).toEqual([LOGIN]);
});

test.each<any>([undefined, { items: [] }, ['pull']].map((value) => [value]))('refuses %j', (secrets) => {
  expect(() => pullSecretCredentials(secrets)).toThrow(expect.objectContaining({ code: 'INVALID_OPTION' }));
});
