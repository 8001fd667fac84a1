import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { deployment, useRegistry } from './support.js';

const { at } = useRegistry();

describe.each([
  ['a stack file', '# café\nservices:\n  a:\n    image: REG/amd:1\n'],
  ['Kubernetes YAML', `# café\n${deployment('a', 'REG/amd:1')}`],
  ['service JSON', '{\n  "Name": "café",\n  "TaskTemplate": { "ContainerSpec": { "Image": "REG/amd:1" } }\n}\n'],
])('%s', (_, template) => {
  const same = (text: string) => text;
  const crlf = (text: string) => text.replaceAll('\n', '\r\n');
  const cr = (text: string) => text.replaceAll('\n', '\r');
  const bom = (text: string) => `\uFEFF${text}`;

  test.each<[string, (text: string) => string | Uint8Array, (text: string) => string]>([
    ['UTF-8 bytes', (text) => new TextEncoder().encode(text), same],
    ['a string with a BOM', bom, bom],
    ['bytes with a BOM', (text) => Buffer.from(bom(text)), bom],
    ['CRLF', crlf, crlf],
    ['CR', cr, cr],
    ['UTF-16 from PowerShell', (text) => Buffer.from(bom(crlf(text)), 'utf16le'), crlf],
    ['big-endian UTF-16', (text) => Buffer.from(bom(text), 'utf16le').swap16(), same],
  ])('gives the same result as %s', async (_, save, expected) => {
    const clean = await placeFile(at(template));
    expect(clean.changed).toBe(true);
    expect((await placeFile(save(at(template)))).text).toBe(expected(clean.text));
  });
});

test('a Latin-1 byte in a UTF-8 file is an error that gives its line', async () => {
  const bytes = Buffer.concat([
    Buffer.from(at('# Zoë 日本\nservices:\n  a: { image: REG/amd:1 } # ')),
    Buffer.of(0xe9),
  ]);
  await expect(placeFile(bytes, { filename: 'f' })).rejects.toMatchObject({
    code: 'INVALID_SPEC',
    message: 'f:3: The file is not UTF-8. Save it as UTF-8.',
  });
});

const service = (fields: string) => `services:\n  web:\n    image: REG/amd:1\n${fields}`;
const constraint = (text: string) =>
  service(`    deploy:\n      placement:\n        constraints:\n          - node.role==worker\n          - ${text}\n`);

test.each([
  ['nothing', '', /^f:1: The file is empty/],
  ['only comments', '# a\n---\n', /^f:1: The file is empty/],
  ['something else', '# a\nname: x\n', /^f:2: This is not a stack file/],
  ['an empty array', '[]', /^f:1: This is not a stack file/],
  ['a tab', 'services:\n\tweb: {}\n', /^f:2: This is not valid YAML or JSON: Tabs/],
  ['a stray bracket', 'services: {}\n]\n', /^f:2: This is not valid YAML/],
  ['JSON that lacks a comma', '{\n"kind": "Pod"\n"spec": {}\n}', /^f:[23]: This is not valid YAML or JSON/],
  ['JSON that is cut short', '{\n"kind": "Po', /^f:2: This is not valid YAML or JSON/],
  ['a template', 'kind: Pod\nimage: {{ .Values.image }}\n', /^f:2: .*render it first/],
  ['an unknown alias', service('    deploy: *gone\n'), /^f:4: The alias on this line has no anchor/],
  ['an alias inside its anchor', 'services: &a\n  web: *a\n', /^f:2: .*expand for ever/],
  ['a merge of text', service('    <<: text\n'), /^f:4: .*only mappings can be merged/],
  ['UTF-16 read as UTF-8', 's\0e\0', /^f:1: .*pass its bytes/],
  ['a repeated service', service('  web: {}\n'), /^f:4: The key "web" is repeated/],
  ['a repeated service in JSON', '{"services": {"a": {},\n"a": {}}}', /^f:2: The key "a" is repeated/],
  ['a list of services', 'version: "3"\nservices: [web]\n', /^f:2: `services` must map names/],
  ['a service that is text', 'services:\n  web: nginx\n', /^f:2: service web: .*must be a mapping/],
  ['an image that is a list', 'services:\n  web:\n    image: [a]\n', /^f:3: service web: image must be a string/],
  ['labels that are text', service('    deploy:\n      labels: a\n'), /^f:5: .*deploy.labels must be a list or/],
  ['an unknown mode', service('    deploy:\n      mode: all\n'), /^f:5: .*deploy.mode must be replicated/],
  ['an unknown isolation', service('    isolation: vm\n'), /^f:4: service web: isolation must be default/],
  ['a bad constraint', constraint('node.role = manager'), /^f:8: service web: deploy.placement.constraints\[1\] /],
  ['a constraint that is a mapping', constraint('a: b'), /^f:8: .*constraints\[1\] must be a string/],
  [
    'a record from the future',
    service(`    deploy:\n      labels: ['image-placement.record={"v":9}']\n`),
    /^f:5: .*newer release/,
  ],
  [
    'a bad pod field',
    `kind: A\n---\n${deployment('b', 'REG/amd:1', '      nodeSelector: []\n')}`,
    /^f:13: Deployment b: /,
  ],
  ['an image that expands to nothing', deployment('b', '${A:-}'), /^f:10: Deployment b: .*is empty/],
])('%s is refused with the file, line and cause', async (_, template, message) => {
  await expect(placeFile(at(template), { filename: 'f' })).rejects.toMatchObject({
    code: 'INVALID_SPEC',
    message: expect.stringMatching(message),
  });
});

test('an image that fails is named with its line, code and path', async () => {
  await expect(placeFile(at(service('  db:\n    image: REG/gone:1\n')))).rejects.toMatchObject({
    code: 'NOT_FOUND',
    image: at('REG/gone:1'),
    path: ['services', 'db', 'image'],
    message: expect.stringMatching(/^Line 5: service db: /),
  });
  await expect(placeFile(deployment('a', 'Not Valid'))).rejects.toMatchObject({
    code: 'INVALID_REFERENCE',
    message: expect.stringMatching(/^Line 10: Deployment a: /),
  });
});

test('a syntax error does not quote the file', async () => {
  const error = await placeFile('kind: Secret\ndata: |hunter2\n').catch((failure) => failure);
  expect(error.message).toMatch(/^Line 2: /);
  expect(error.message).not.toContain('hunter2');
});

test.each<[any, any, string]>([
  [{ kind: 'Pod' }, {}, 'INVALID_SPEC'],
  ['services: {}', { env: { A: 1 } }, 'INVALID_OPTION'],
  ['services: {}', { filename: 1 }, 'INVALID_OPTION'],
  ['services: {}', { runtimeClasses: {} }, 'INVALID_OPTION'],
  ['services: {a: {image: a}}', { sources: [], platforms: ['nonsense'] }, 'INVALID_OPTION'],
])('wrong arguments are refused: %j, %j', async (content, options, code) => {
  await expect(placeFile(content, options)).rejects.toMatchObject({ code });
});

test('an abort ends the reading of a long file', async () => {
  const signal = AbortSignal.timeout(20);
  const text = `${deployment('a', 'app', '---\n').repeat(50_000)}]`;
  await expect(placeFile(text, { signal, sources: [] })).rejects.toMatchObject({ name: 'TimeoutError' });
});
