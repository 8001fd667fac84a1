import fc from 'fast-check';
import { parseReference, PlacementError } from 'image-placement';
import { expect, test } from 'vitest';
import { thrown } from '../support/answers.js';

const [SHA256, SHA512] = [`sha256:${'a'.repeat(64)}`, `sha512:${'b'.repeat(128)}`];
const hub = (repository: string, rest = {}) => ({ registry: 'docker.io', repository, ...rest });

test.each([
  ['nginx', hub('library/nginx')],
  ['nginx:1.27-alpine', hub('library/nginx', { tag: '1.27-alpine' })],
  ['team/app', hub('team/app')],
  ['docker.io/nginx', hub('library/nginx')],
  ['index.docker.io/team/app', hub('team/app')],
  ['localhost:5000', hub('library/localhost', { tag: '5000' })],
  ['a__b/c--d.e_f', hub('a__b/c--d.e_f')],
  [`nginx@${SHA512}`, hub('library/nginx', { digest: SHA512 })],
  [`nginx:V_1@${SHA256}`, hub('library/nginx', { tag: 'V_1', digest: SHA256 })],
  ['localhost/app', { registry: 'localhost', repository: 'app' }],
  ['host:5000/a/b/c:1', { registry: 'host:5000', repository: 'a/b/c', tag: '1' }],
  ['Registry.Example/app', { registry: 'registry.example', repository: 'app' }],
  ['[2001:db8::1]:5000/app:1', { registry: '[2001:db8::1]:5000', repository: 'app', tag: '1' }],
])('%s', (text, parts) => {
  expect(parseReference(text)).toStrictEqual(parts);
});

test.each([
  ['', /empty/],
  ['nginx ', /white space/],
  ['https://ghcr.io/a/b', /scheme/],
  ['team/App', /repository must be lower case/],
  ['a//b', /repository/],
  ['a___b', /repository/],
  ['host.example/../v2', /repository/],
  ['nginx:', /tag/],
  ['nginx:.1', /tag/],
  ['nginx:1?a=b', /tag/],
  [`nginx:${'1'.repeat(129)}`, /tag/],
  ['nginx@sha256:abc', /digest/],
  [`nginx@md5:${'a'.repeat(32)}`, /digest/],
  [`nginx@${SHA256.toUpperCase()}`, /digest/],
  ['-bad.example/app', /registry/],
  ['host:99999/app', /registry/],
  [SHA256, /image id/],
  [`host.example/${'a'.repeat(256)}`, /longer than 255/],
  ['a'.repeat(1_000_000), /longer than 1024/],
  [7 as any, /must be a string/],
])('bad reference %#: the error names the part at fault', (text, part) => {
  const error = thrown(() => parseReference(text));
  expect(error).toMatchObject({ code: 'INVALID_REFERENCE', message: expect.stringMatching(part) });
  expect(error.message.length).toBeLessThan(500);
});

test('a password in a name stays out of the error', () => {
  const { message, image } = thrown(() => parseReference('https://ci:hunter2@registry.example/app'));
  expect(`${message} ${image}`).not.toContain('hunter2');
});

test.each([
  ['registry.example/@NAME@/app', '@NAME@'],
  ['registry.example:5000/@project.name@-web/app:@TAG@', '@project.name@'],
  ['@REGISTRY@/app', '@REGISTRY@'],
  ['app:v@VERSION@', '@VERSION@'],
])('%s is shown whole, with its placeholder as the cause', (text, placeholder) => {
  const { message, image } = thrown(() => parseReference(text));
  expect([image, message]).toEqual([text, expect.stringContaining(`the placeholder ${placeholder} was not filled in`)]);
});

test.each([
  ['registry.example/@scope/app', /only before the digest/],
  ['ci:hunter2@registry.example/@NAME@/app', /a login/],
  ['ci:@hunter2@registry.example/app', /a login/],
  ['ci:@hunter2@/app', /a login/],
  ['ci:hunter2/@x@/app', /a login/],
  ['ci:1234/hunter2@registry.example/app', /only before the digest/],
])('%s names its cause, and hides what may be a login', (text, cause) => {
  const { message, image } = thrown(() => parseReference(text));
  expect(message).toMatch(cause);
  expect(`${message} ${image}`).not.toContain('hunter2');
});

test('any name built from valid parts gives those parts back', () => {
  const component = fc.stringMatching(/^[a-z0-9]{1,6}((\.|_|__|-{1,3})[a-z0-9]{1,6}){0,2}$/);
  const parts = fc.record(
    {
      registry: fc.stringMatching(/^([a-z]{1,8}\.example|localhost|\[::1\]|10\.0\.0\.1)(:[1-9][0-9]{0,3})?$/),
      repository: fc.array(component, { minLength: 1, maxLength: 4 }).map((path) => path.join('/')),
      tag: fc.stringMatching(/^\w[\w.-]{0,127}$/),
      digest: fc.constantFrom(SHA256, SHA512),
    },
    { requiredKeys: ['registry', 'repository'] },
  );
  const property = fc.property(parts, (given) => {
    const { registry, repository, tag, digest } = given;
    const text = `${registry}/${repository}${tag ? `:${tag}` : ''}${digest ? `@${digest}` : ''}`;
    expect(parseReference(text)).toEqual(given);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test('any text is refused, or gives parts that a URL keeps as they are', () => {
  const text = fc.string({ unit: fc.constantFrom(...'aab0A/./:@[]-_%?#\\ é'), maxLength: 12 });
  const property = fc.property(text, (name) => {
    let parts;
    try {
      parts = parseReference(name);
    } catch (error) {
      expect(error).toBeInstanceOf(PlacementError);
      return;
    }
    const path = `/v2/${parts.repository}/manifests/${parts.tag ?? 'latest'}`;
    expect(new URL(`https://${parts.registry}${path}`)).toMatchObject({ pathname: path, username: '', search: '' });
  });
  fc.assert(property, { seed: 2, numRuns: 3000 });
});
