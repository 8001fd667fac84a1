import { delimiter } from 'node:path';
import { describe, expect, test } from 'vitest';
import { DIGEST, folderWith, urlsFor } from './support.js';

// test/real/registry/configurations.test.ts compares the same rules with ctr, skopeo and dockerd.

const HUB = 'https://registry-1.docker.io/v2/library/app/manifests/1';

describe('hosts.toml', () => {
  const urlsWith = (text: string, image = 'a.test/app:1') =>
    urlsFor(folderWith({ 'a.test/hosts.toml': text })(), image);

  test('hosts come in file order, then the server, each with `ns`', async () => {
    expect(await urlsWith('server = "s.test"\n[host."http://z.test:81/p/"]\n[host."m.test/v2"]\n')).toEqual([
      'http://z.test:81/p/v2/app/manifests/1?ns=a.test',
      'https://m.test/v2/app/manifests/1?ns=a.test',
      'https://s.test/v2/app/manifests/1?ns=a.test',
    ]);
  });

  test('override_path adds no /v2, and with no server the registry itself is last', async () => {
    expect(await urlsWith('[host."https://m.test/v2/hub"]\noverride_path = true')).toEqual([
      'https://m.test/v2/hub/app/manifests/1?ns=a.test',
      'https://a.test/v2/app/manifests/1',
    ]);
  });

  test('a host that may only pull is asked for digests alone', async () => {
    const text = '[host."m.test"]\ncapabilities = ["pull"]\n[host."p.test"]\ncapabilities = ["push"]';
    expect(await urlsWith(text)).toEqual(['https://a.test/v2/app/manifests/1']);
    expect(await urlsWith(text, `a.test/app:1@${DIGEST}`)).toEqual([
      'https://m.test/v2/app/manifests/DIGEST?ns=a.test',
      'https://a.test/v2/app/manifests/DIGEST',
    ]);
  });

  test.each([
    ['a.test:5000/app', 'underscores'],
    ['b.test:5000/app', 'colon'],
    ['app', 'hub'],
    ['other.test/app', 'default'],
    ['certs.test/app', 'certs'],
  ])('%s takes the folder for %s.test', async (image, first) => {
    const path = folderWith({
      'a.test_5000_/hosts.toml': '[host."underscores.test"]',
      'a.test:5000/hosts.toml': '[host."wrong.test"]',
      'b.test:5000/hosts.toml': '[host."colon.test"]',
      'docker.io/hosts.toml': '[host."hub.test"]',
      '_default/hosts.toml': '[host."default.test"]',
      'certs.test/notes.txt': '',
    });
    expect(new URL((await urlsFor(path(), image))[0]).host).toBe(`${first}.test`);
  });

  test("k3s's `rewrite` tables apply, each to its own host", async () => {
    const text = [
      'server = "https://a.test/v2"',
      '[rewrite]\n"^app$" = "moved/app"',
      '[host."https://m.test/v2".rewrite]\n"(.*)" = "cache/$1"',
      '[host."https://n.test/v2"]',
    ];
    expect(await urlsWith(text.join('\n'))).toEqual([
      'https://m.test/v2/cache/app/manifests/1?ns=a.test',
      'https://n.test/v2/app/manifests/1?ns=a.test',
      'https://a.test/v2/moved/app/manifests/1',
    ]);
  });

  test.each([
    ['http://m.test:81', 'skip_verify = true', 'https://m.test:81'],
    ['http://m.test:81', 'skip_verify = false', 'https://m.test:81'],
    ['http://m.test', 'skip_verify = true', 'https://m.test'],
    ['http://m.test:80', 'skip_verify = true', 'http://m.test'],
  ])('%s with %s is first asked at %s', async (address, setting, origin) => {
    expect(new URL((await urlsWith(`[host."${address}"]\n${setting}`))[0]).origin).toBe(origin);
  });

  test('a `config_path` of several folders gives each image to the first that has one for it', async () => {
    const path = folderWith({
      'one/a.test/hosts.toml': 'server = "first.test"',
      'two/a.test/hosts.toml': 'server = "wrong.test"',
      'two/b.test/hosts.toml': 'server = "second.test"',
    });
    const joined = (...names: string[]) => names.map((name) => path(name)).join(delimiter);
    const hostFor = async (image: string) => new URL((await urlsFor(joined('one', 'gone', 'two'), image))[0]).host;
    expect([await hostFor('a.test/app'), await hostFor('b.test/app')]).toEqual(['first.test', 'second.test']);
    expect((await urlsFor(path('one') + delimiter, 'a.test/app'))[0]).toContain('//first.test/');
    await expect(urlsFor(joined('gone', 'lost'), 'a.test/app')).rejects.toThrow('there is no such file or folder');
  });

  test("one registry's file or folder can be named alone", async () => {
    const path = folderWith({ 'docker.io/hosts.toml': 'server = "https://registry-1.docker.io"\n[host."m.test"]' });
    for (const name of ['docker.io', 'docker.io/hosts.toml']) {
      expect(await urlsFor(path(name), 'app:1')).toEqual([
        'https://m.test/v2/library/app/manifests/1?ns=docker.io',
        HUB,
      ]);
      expect(await urlsFor(path(name), 'a.test/app:1')).toEqual(['https://a.test/v2/app/manifests/1']);
    }
  });
});

describe('registries.conf', () => {
  const table = (prefix: string, location: string, rest = '') =>
    `[[registry]]\nprefix = "${prefix}"\nlocation = "${location}"\n${rest}\n`;
  const mirror = (location: string, rest = '') => `[[registry.mirror]]\nlocation = "${location}"\n${rest}\n`;
  const urlsWith = (text: string, image: string) => urlsFor(folderWith({ 'any-name': text })('any-name'), image);

  test.each([
    ['a.test/team/app:1', 'https://long.test/v2/x/app/manifests/1'],
    ['a.test/teams/app:1', 'https://short.test/v2/teams/app/manifests/1'],
    ['a.test:5000/app:1', 'https://short.test:5000/v2/app/manifests/1'],
    ['x.y.wild.test/app:1', 'https://any.test/v2/app/manifests/1'],
    ['wild.test/app:1', 'https://wild.test/v2/app/manifests/1'],
    ['app:1', 'https://hub.test/v2/official/app/manifests/1'],
    ['t.test/app:1', 'https://t.test/v2/other/manifests/2'],
  ])('the longest prefix rewrites %s', async (image, url) => {
    const tables = [
      table('a.test', 'short.test'),
      table('a.test/team', 'long.test/x/'),
      table('*.wild.test', 'any.test'),
      table('docker.io/library', 'hub.test/official'),
      table('t.test/app:1', 't.test/other:2'),
    ];
    expect(await urlsWith(tables.join(''), image)).toEqual([url]);
  });

  test('mirrors come first, by tag or by digest as each allows', async () => {
    const text =
      table('', 'a.test') +
      mirror('d.test', 'pull-from-mirror = "digest-only"') +
      mirror('t.test/p', 'pull-from-mirror = "tag-only"');
    expect(await urlsWith(text, 'a.test/app:1')).toEqual([
      'https://t.test/v2/p/app/manifests/1',
      'https://a.test/v2/app/manifests/1',
    ]);
    expect(await urlsWith(text, `a.test/app:1@${DIGEST}`)).toEqual([
      'https://d.test/v2/app/manifests/DIGEST',
      'https://a.test/v2/app/manifests/DIGEST',
    ]);
    const digestsOnly = table('', 'a.test', 'mirror-by-digest-only = true') + mirror('d.test');
    expect(await urlsWith(digestsOnly, 'a.test/app:1')).toEqual(['https://a.test/v2/app/manifests/1']);
  });

  test('a blocked registry is never asked, but its mirrors are', async () => {
    const text =
      table('', 'a.test', 'blocked = true') +
      mirror('m.test') +
      mirror('b.test') +
      table('', 'b.test', 'blocked = true');
    expect(await urlsWith(text, 'a.test/app:1')).toEqual(['https://m.test/v2/app/manifests/1']);
    expect(await urlsWith("[registries.block]\nregistries = ['b.test']", 'b.test/app:1')).toEqual([]);
  });

  test('drop-ins replace whole tables, in name order, also after a file of comments', async () => {
    const dropIns = {
      'registries.conf.d/20-b.conf': table('a.test', 'second.test'),
      'registries.conf.d/10-a.conf': table('a.test', 'first.test') + mirror('m.test'),
      'registries.conf.d/30-c.conf.bak': 'not TOML',
    };
    const [path, bare] = [folderWith({ 'registries.conf': '# [[registry]]\n', ...dropIns }), folderWith(dropIns)];
    for (const name of [path('registries.conf'), path('registries.conf.d'), path(), bare()]) {
      expect(await urlsFor(name, 'a.test/app:1')).toEqual(['https://second.test/v2/app/manifests/1']);
    }
  });
});

describe('registries.yaml', () => {
  const urlsWith = (text: string, image: string) => urlsFor(folderWith({ 'any-name': text })('any-name'), image);

  test('endpoints come in order, without repeats or bad ones, and then the registry', async () => {
    const text =
      'mirrors:\n  docker.io:\n    endpoint: [m.test, "https://m.test/v2", "localhost:5000", "http://p.test/root/", "ftp://x"]';
    expect(await urlsWith(text, 'app:1')).toEqual([
      'https://m.test/v2/library/app/manifests/1?ns=docker.io',
      'http://localhost:5000/v2/library/app/manifests/1?ns=docker.io',
      'http://p.test/root/library/app/manifests/1?ns=docker.io',
      HUB,
    ]);
  });

  // The expected values follow getHostConfigs, in k3s's pkg/agent/containerd/config.go.
  test.each([
    ['no entry', {}, {}, true],
    ['an empty entry under `mirrors`', { 'docker.io': null }, {}, true],
    ['only a rewrite', { 'docker.io': { rewrite: { '^': 'x/' } } }, {}, true],
    ['only its own address', { 'docker.io': { endpoint: ['https://registry-1.docker.io/v2'] } }, {}, true],
    ['an empty entry under `configs`', {}, { 'docker.io': {} }, true],
    ["a login under its API's name", {}, { 'registry-1.docker.io': { auth: { auth: 'YTpi' } } }, true],
    ['a login', {}, { 'docker.io': { auth: { auth: 'YTpi' } } }, false],
    ['TLS settings', {}, { 'docker.io': { tls: { insecure_skip_verify: true } } }, false],
    ['both kinds of entry', { 'docker.io': null }, { 'registry-1.docker.io': { auth: { auth: 'YTpi' } } }, false],
  ])('for a registry with %s, whether "*" serves it is as in k3s', async (_, own, configs, isServed) => {
    const text = JSON.stringify({ mirrors: { '*': { endpoint: ['m.test'] }, ...own }, configs });
    const mirror = 'https://m.test/v2/library/app/manifests/1?ns=docker.io';
    const urls = (await urlsWith(text, 'app:1')).filter((url) => url.includes('/manifests/'));
    expect([...new Set(urls)]).toEqual(isServed ? [mirror, HUB] : [HUB]);
  });

  test.each([
    ['localhost', {}, 'https://localhost'],
    ['http://m.test:81', { 'm.test:81': { tls: { insecure_skip_verify: true } } }, 'https://m.test:81'],
    ['http://m.test:81', { 'm.test:81': { tls: { insecure_skip_verify: false } } }, 'http://m.test:81'],
  ])('the endpoint %s with the configs %j is first asked at %s', async (address, configs, origin) => {
    const text = JSON.stringify({ mirrors: { 'a.test': { endpoint: [address] } }, configs });
    expect(new URL((await urlsWith(text, 'a.test/app:1'))[0]).origin).toBe(origin);
  });

  test.each([
    ['^team/(.*)', 'mirror/$1', 'mirror/app'],
    ['(.*)', 'hub/${1}x', 'hub/team/appx'],
    ['^(?P<owner>\\w+)/', '$owner-', 'team-app'],
    ['^(team)/', '$1x', 'app'],
    ['^other/', 'x/', 'team/app'],
    ['^([[:alnum:]]+)/', '$1-', 'team-app'],
    ['^\\Qteam\\E/(\\pL+)', 'm/$1', 'm/app'],
    ['(?i)\\ATEAM/', 'm/', 'm/app'],
  ])('the rewrite of %s to %s works as in Go, for mirrors alone', async (pattern, replacement, repository) => {
    const text = JSON.stringify({
      mirrors: { 'a.test': { endpoint: ['m.test'], rewrite: { [pattern]: replacement } } },
    });
    expect(await urlsWith(text, 'a.test/team/app:1')).toEqual([
      `https://m.test/v2/${repository}/manifests/1?ns=a.test`,
      'https://a.test/v2/team/app/manifests/1',
    ]);
  });

  test('no name makes a rewrite slow, and a rewrite cannot add a tag', async () => {
    const rewriting = (rewrite: object) => JSON.stringify({ mirrors: { 'a.test': { endpoint: ['m.test'], rewrite } } });
    const name = `${'a'.repeat(200)}-b`;
    const [first] = await urlsWith(rewriting({ '^(([a-z0-9]+/?)+)$': 'm/$1' }), `a.test/${name}:1`);
    expect(first).toBe(`https://m.test/v2/${name}/manifests/1?ns=a.test`);
    await expect(urlsWith(rewriting({ '^(.*)$': '$1:x' }), 'a.test/app:1')).rejects.toThrow('not valid');
  });

  test('the registry is rewritten too where it is the last endpoint', async () => {
    const text = 'mirrors:\n  a.test:\n    endpoint: ["http://a.test"]\n    rewrite: { "^": "new/" }';
    expect(await urlsWith(text, 'a.test/app:1')).toEqual(['http://a.test/v2/new/app/manifests/1']);
  });
});

test("daemon.json's mirrors serve Docker Hub alone, with no `ns`", async () => {
  const mirrors = ['https://m.test/', 'http://n.test:81/hub', 'https://m.test', 'https://p.test/v2/'];
  const path = folderWith({ 'any-name': JSON.stringify({ debug: true, 'registry-mirrors': mirrors }) })('any-name');
  expect(await urlsFor(path, 'app:1')).toEqual([
    'https://m.test/v2/library/app/manifests/1',
    'http://n.test:81/hub/v2/library/app/manifests/1',
    'https://p.test/v2/library/app/manifests/1',
    HUB,
  ]);
  expect(await urlsFor(path, 'a.test/app:1')).toEqual(['https://a.test/v2/app/manifests/1']);
});

// The expected values follow moby's daemon/hosts.go.
test.each([
  ['a.test', '[host."own.test"]', ['own.test', 'a.test']],
  ['docker.io', '[host."own.test"]', ['own.test', 'registry-1.docker.io']],
  ['docker.io', '[host."own.test"]\ncapabilities = ["push"]', ['registry-1.docker.io']],
  ['docker.io', 'server = "s.test"', ['m.test', 's.test']],
])('beside daemon.json, the hosts.toml of %s with %j gives %j', async (registry, text, hosts) => {
  const path = folderWith({
    'daemon.json': '{ "registry-mirrors": ["https://m.test"] }',
    [`certs.d/${registry}/hosts.toml`]: text,
  });
  for (const name of [path(), path('daemon.json')])
    expect((await urlsFor(name, `${registry}/app:1`)).map((url) => new URL(url).host)).toEqual(hosts);
});

test('a folder with only a certs.d means that certs.d', async () => {
  const path = folderWith({ 'certs.d/a.test/hosts.toml': 'server = "s.test"', 'key.json': '{}' });
  expect(await urlsFor(path(), 'a.test/app:1')).toEqual(['https://s.test/v2/app/manifests/1?ns=a.test']);
});

test('of several configurations, the first that says something about the image is used alone', async () => {
  const path = folderWith({
    'daemon.json': '{ "registry-mirrors": ["https://first.test"] }',
    'hosts/_default/hosts.toml': 'server = "second.test"',
    'registries.yaml': 'mirrors: { "*": { endpoint: [third.test] } }',
  });
  const hostsFor = async (image: string) =>
    (
      await urlsFor(
        ['daemon.json', 'hosts', 'registries.yaml'].map((name) => path(name)),
        image,
      )
    ).map((url) => new URL(url).host);
  expect([await hostsFor('app'), await hostsFor('a.test/app')]).toEqual([
    ['first.test', 'registry-1.docker.io'],
    ['second.test'],
  ]);
});

test.each<[object, string[]]>([
  [{ 'a.test': { mirrors: ['own.test'] } }, ['https://own.test']],
  [{ '*': { mirrors: ['own.test'] } }, ['https://own.test']],
  [{ 'a.test': { mirrorsOnly: false } }, ['https://m.test', 'https://a.test']],
  [{ 'm.test': { plainHttp: true } }, ['http://m.test']],
])('the hosts %j win over the configuration', async (hosts, origins) => {
  const text = '[[registry]]\nlocation = "a.test"\nblocked = true\n[[registry.mirror]]\nlocation = "m.test"';
  const urls = await urlsFor(folderWith({ 'registries.conf': text })(), 'a.test/app', { hosts });
  expect(urls.map((url) => new URL(url).origin)).toEqual(origins);
});
