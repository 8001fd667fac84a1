import { placeFile, type PlaceFileOptions } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { lostLines, ON_AMD64, ON_ARM64, read, RECORD, useRegistry } from './support.js';

const fixture = useRegistry();
const { at } = fixture;

/** Places a stack, and checks that placing it again changes nothing. */
async function place(template: string, options: PlaceFileOptions = {}) {
  const input = at(template);
  const placed = await placeFile(input, options);
  expect(await placeFile(placed.text, options)).toMatchObject({ text: placed.text, changed: false });
  const { services } = read(placed.text);
  const constraints = (name: string) => services[name].deploy?.placement?.constraints;
  return { ...placed, services, constraints, lost: lostLines(input, placed.text) };
}

test('a stack file gains constraints and a record, and nothing else changes', async () => {
  const { text, results, changed } = await place(`# shop
version: "3.9"
services:
    web:   # front
        image: 'REG/amd:1'
        secrets:
        - source: key
          mode: 0400

    # the database
    db:
        image: REG/arm:1
        deploy:
            labels:
            - tier=data
            placement:
                constraints:
                - node.role == worker  # never a manager
`);
  expect(text.replaceAll(/\{"v":1.*\}/g, '…')).toBe(
    at(`# shop
version: "3.9"
services:
    web:   # front
        image: 'REG/amd:1'
        secrets:
        - source: key
          mode: 0400
        deploy:
            placement:
                constraints:
                - node.platform.os==linux
                - node.platform.arch==x86_64
            labels:
                image-placement.record: '…'

    # the database
    db:
        image: REG/arm:1
        deploy:
            labels:
            - tier=data
            - 'image-placement.record=…'
            placement:
                constraints:
                - node.role == worker  # never a manager
                - node.platform.os==linux
                - node.platform.arch==aarch64
`),
  );
  expect(changed).toBe(true);
  expect(results).toMatchObject([
    { kind: 'service', name: 'web', line: 4, changed: true, platforms: [{ os: 'linux', architecture: 'amd64' }] },
    { kind: 'service', name: 'db', line: 11, changed: true, platforms: [{ os: 'linux', architecture: 'arm64' }] },
  ]);
});

test('an image that many services share is looked up once', async () => {
  const before = fixture.registry.requests.length;
  await placeFile(at('services:\n  a: {image: REG/both:1}\n  b: {image: REG/both:1}\n'));
  const lookUps = fixture.registry.requests.slice(before).filter(({ path }) => path.endsWith('/manifests/1'));
  expect(lookUps).toHaveLength(1);
});

test('kreuzwerker/terraform-provider-docker#656: a new image undoes our constraints and keeps the user’s', async () => {
  const template =
    'services:\n  a:\n    image: REG/amd:1\n    deploy:\n      placement:\n        constraints: [node.role==worker]\n';
  const { text } = await place(template);
  const moved = await place(text.replace('/amd:1', '/arm:1'));
  expect(moved.constraints('a')).toEqual(['node.role==worker', ...ON_ARM64]);
});

test.each([
  ['no deploy', 'services:\n  a:\n    image: REG/amd:1\n'],
  ['labels in a list', 'services:\n  a:\n    image: REG/amd:1\n    deploy:\n      labels:\n        - a=b\n'],
  ['labels in a mapping', 'services:\n  a:\n    image: REG/amd:1\n    deploy:\n      labels:\n        a: 1\n'],
])('with %s, undoing a placement restores the file', async (_, template) => {
  const { text } = await place(template);
  expect((await place(text, { overrides: { '*': 'any' } })).text).toBe(at(template));
});

test('a spelling that Swarm never matches is rewritten on its own line', async () => {
  const { text } = await place(
    'services:\n  a:\n    image: REG/both:1\n    deploy:\n      placement:\n        constraints:\n          - "node.platform.arch==amd64" # licence\n',
  );
  expect(text).toContain('- "node.platform.arch==x86_64" # licence\n');
});

test('flow style, empty values and JSON are placed', async () => {
  const flow = await place('services: {a: {image: "REG/amd:1", deploy: {replicas: 2}}}\n');
  const empty = await place(
    'services:\n  a:\n    image: REG/amd:1\n    deploy:\n      labels: []\n      placement: ~\n',
  );
  const json = await place('{"services": {"a": {"image": "REG/amd:1"}}}');
  for (const { constraints } of [flow, empty, json]) expect(constraints('a')).toEqual(ON_AMD64);
  expect(flow.services.a.deploy.replicas).toBe(2);
  expect(JSON.parse(json.text).services).toEqual(json.services);
});

test('a service with no image stays as it is, with a warning', async () => {
  const { services, results, warnings } = await place(
    'services:\n  a:\n    build: .\n  b:\n  c:\n    image: REG/amd:1\n',
  );
  expect([services.a, services.b]).toEqual([{ build: '.' }, null]);
  expect(results.map(({ name }) => name)).toEqual(['c']);
  expect(warnings.map(({ message }) => message)).toEqual([
    expect.stringMatching(/^Line 2: service a: It has no image/),
    expect.stringMatching(/^Line 4: service b: It has no image/),
  ]);
});

test('a service may have any name', async () => {
  const { text } = await place(
    'services:\n  __proto__: {image: REG/amd:1}\n  1: {image: REG/arm:1}\n  null: {image: REG/amd:1}\n',
  );
  expect(text.split('\n').map((line) => /arch==(\w+)/.exec(line)?.[1])).toEqual([
    undefined,
    'x86_64',
    'aarch64',
    'x86_64',
    undefined,
  ]);
});

test('only `pin` adds a digest, in the quotes that the image had', async () => {
  const digest = fixture.registry.push('pinned:1', ['linux/amd64']);
  const template = 'services:\n  a:\n    image: "REG/pinned:1" # main\n';
  expect((await place(template)).lost).toEqual([]);
  const { text } = await place(template, { pin: true });
  expect(text).toContain(at(`image: "REG/pinned:1@${digest}" # main\n`));
  const moved = fixture.registry.push('pinned:1', ['linux/arm64']);
  expect((await place(text)).changed).toBe(false);
  const repinned = await place(text, { repin: true });
  expect([repinned.services.a.image, repinned.constraints('a')]).toEqual([at(`REG/pinned:1@${moved}`), ON_ARM64]);
});

test.each([
  ['long', '{type: npipe, source: x, target: y}'],
  ['short', String.raw`'\\.\pipe\docker_engine:\\.\pipe\docker_engine'`],
])('a named pipe in %s syntax needs Windows', async (_, volume) => {
  const { constraints } = await place(
    `services:\n  a:\n    image: REG/mixed:1\n    volumes: ["$UNSET:/x", ${volume}]\n`,
  );
  expect(constraints('a')).toContain('node.platform.os==windows');
});

describe('anchors', () => {
  test('services that merge the same defaults each get their own placement', async () => {
    const { text, services, constraints, lost } = await place(`x-defaults: &defaults
  deploy:
    replicas: 2
    placement:
      constraints: [node.role==worker]
services:
  a:
    <<: *defaults
    image: REG/amd:1
  b:
    <<: *defaults
    image: REG/arm:1
  c:
    <<: *defaults
    build: .
`);
    expect(constraints('a')).toEqual(['node.role==worker', ...ON_AMD64]);
    expect(constraints('b')).toEqual(['node.role==worker', ...ON_ARM64]);
    expect(services.b.deploy.replicas).toBe(2);
    expect(services.c.deploy).toEqual({ replicas: 2, placement: { constraints: ['node.role==worker'] } });
    expect(read(text)['x-defaults'].deploy).toEqual(services.c.deploy);
    expect(lost).toEqual([]);
  });

  test('what one service gains does not reach those that merge it', async () => {
    const { services, constraints } = await place(
      `services:
  a: &a
    image: REG/amd:1
    secrets: [{source: key, mode: 0400}]
  b:
    <<: *a
    image: REG/arm:1
  c:
    <<: *a
    image: REG/data:1
  d: *a
`,
      { overrides: { '*/data:1': 'any' } },
    );
    expect(['a', 'b', 'c', 'd'].map(constraints)).toEqual([ON_AMD64, ON_ARM64, undefined, ON_AMD64]);
    expect(services.c).toEqual({ image: at('REG/data:1'), secrets: services.a.secrets });
  });

  test('a pin does not reach another use of the image’s anchor', async () => {
    const { services } = await place(
      'services:\n  a:\n    image: &image REG/amd:1\n    environment:\n      SELF: *image\n  b:\n    image: *image\n',
      { pin: true },
    );
    expect(services.a.environment.SELF).toBe(at('REG/amd:1'));
    expect(services.b.image).toMatch(/amd:1@sha256:/);
  });

  test('two thousand services may share one anchor', async () => {
    const services = Array.from({ length: 2000 }, (_, n) => `  s${n}:\n    <<: *base\n`).join('');
    const { results } = await placeFile(at(`x-base: &base\n  image: REG/amd:1\nservices:\n${services}`));
    expect(results).toHaveLength(2000);
  });
});

describe('variables', () => {
  test.each([
    ['${NAME}:1', { NAME: 'arm' }],
    ['$NAME:1', { NAME: 'arm' }],
    ['${NAME:-arm}:1', { NAME: '' }],
    ['${NAME:-amd}:1', { NAME: 'arm' }],
    ['arm${NAME-x}:1', { NAME: '' }],
    ['${NAME-arm}:1', {}],
    ['${A:?needed}:1', { A: 'arm' }],
    ['${A:+arm}${B+x}:1', { A: 'x' }],
    ['${constructor:-arm}:1', {}],
  ])('%s is expanded, and stays as written and unpinned', async (name, env) => {
    const { constraints, lost, warnings } = await place(`services:\n  a:\n    image: REG/${name}\n`, {
      env,
      pin: true,
    });
    expect([constraints('a'), lost]).toEqual([ON_ARM64, []]);
    expect(warnings).toMatchObject([{ code: 'NOT_PINNED', message: expect.stringContaining('variable') }]);
  });

  test.each([
    ['app:${TAG}', {}, /variable TAG, which is not set/],
    ['app:${TAG:?pick a release}', { TAG: '' }, /variable TAG, which is empty. pick a release/],
    ['app:${TAG?}', {}, /variable TAG, which is not set/],
    ['${IMAGE}', { IMAGE: '' }, /is empty/],
    ['app:${TAG', {}, /starts no variable/],
    ['app:${TAG:-1', {}, /starts no variable/],
    ['${A:-'.repeat(100), {}, /starts no variable/],
  ])('%s is an error', async (image, env, message) => {
    const failure = placeFile(`services:\n  a:\n    image: ${image}\n`, { env, filename: 'stack.yml' });
    await expect(failure).rejects.toThrow(/^stack.yml:3: service a: image /);
    await expect(failure).rejects.toMatchObject({ code: 'INVALID_SPEC', message: expect.stringMatching(message) });
  });

  test('`repin` leaves a digest that comes from a variable, and places by that digest', async () => {
    const env = { DIGEST: fixture.registry.push('moving:1', ['linux/amd64']) };
    fixture.registry.push('moving:1', ['linux/arm64']);
    const { constraints, lost } = await place('services:\n  a:\n    image: REG/moving:1@${DIGEST}\n', {
      env,
      repin: true,
    });
    expect([constraints('a'), lost]).toEqual([ON_AMD64, []]);
  });

  const withConstraint = (constraint: string) =>
    `services:\n  a:\n    image: REG/both:1\n    deploy:\n      mode: \${MODE:-global}\n      placement:\n        constraints:\n          - ${constraint}\n`;

  test('a constraint with a variable counts, and stays as written', async () => {
    const { constraints, results } = await place(withConstraint('node.platform.arch==$ARCH'), {
      env: { ARCH: 'aarch64' },
    });
    expect(constraints('a')).toEqual(['node.platform.arch==$ARCH', 'node.platform.os==linux']);
    expect(results).toMatchObject([{ platforms: [{ architecture: 'arm64' }], spec: { Mode: { Global: {} } } }]);
  });

  test('one that would have to be rewritten is an error', async () => {
    const failure = place(withConstraint('node.platform.arch==$ARCH'), { env: { ARCH: 'amd64' } });
    await expect(failure).rejects.toThrow(/^Line 8: service a: .*"node.platform.arch==amd64".*x86_64/);
  });

  test('a $ that we write is doubled', async () => {
    const options = { sources: [], fallback: { constraints: ['node.labels.price==a$b'] } };
    const { constraints, services } = await place('services:\n  a:\n    image: app\n', options);
    expect(constraints('a')).toEqual(['node.labels.price==a$$b']);
    expect(services.a.deploy.labels[RECORD].replaceAll('$$', '')).not.toContain('$');
  });

  test('isolation is expanded', async () => {
    const { results } = await place('services:\n  a:\n    image: REG/win:1\n    isolation: $MODE\n', {
      env: { MODE: 'hyperv' },
    });
    expect(results[0]?.requirements?.isolation).toBe('hyperv');
  });
});
