import { describe, expect, test } from 'vitest';
import { folderWith } from '../config/support.js';
import { AMD } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { dump, failure } from '../support/outcomes.js';
import { dockerHub, PROFILES } from '../support/profiles.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, errorReply, jsonReply, type Reply, reply, type Request, startServer } from '../support/server.js';
import { startVendor } from '../support/vendor.js';

const PATH = '/v2/team/app/tags/list';
const NAME = 'team/app';
/** In the order of pushing, which is not that of their names. */
const tagsUpTo = (length: number) => Array.from({ length }, (_, at) => `1.${at}`);

type Listing = (tags: string[], request: Request) => Reply;

async function serve(listing: Listing, tags: string[] = [], options: object = {}) {
  const server = await startServer((request) => (request.path === PATH ? listing(tags, request) : reply(400)));
  const connection = connect(server, options);
  return { server, ...connection, list: () => connection.client.listTags(`${server.host}/${NAME}`) };
}

const linked = (tags: unknown, link?: string | string[]) => jsonReply(200, { name: NAME, tags }, link ? { link } : {});
const next = (target: string) => `<${target}>; rel="next"`;

/** The page that `n` and `last` ask for, and its last tag if more follow. */
function pageOf(tags: string[], { url }: Request, { usual = Infinity, most = Infinity } = {}) {
  const size = Math.min(Number(url.searchParams.get('n')) || usual, most);
  const start = tags.indexOf(url.searchParams.get('last') ?? '') + 1;
  const page = tags.slice(start, start + size);
  return { page, size, last: start + size < tags.length ? page.at(-1) : undefined };
}

function paging(link: (query: string, request: Request) => string | string[], limits: object = {}): Listing {
  return (tags, request) => {
    const { page, size, last } = pageOf(tags.toSorted(), request, limits);
    return linked(page, last && link(`n=${size}&last=${last}`, request));
  };
}

const bySpecification = paging((query) => next(`${PATH}?${query}`));
const noLinks =
  (limits?: object): Listing =>
  (tags, request) =>
    linked(pageOf(tags.toSorted(), request, limits).page);

/** The cursor is a position in a token with characters that change if they are decoded or encoded again. */
function withToken(name: string, origin: (request: Request) => string, most: number): Listing {
  return (tags, request) => {
    const size = Number(request.url.searchParams.get('n') ?? 100);
    if (size > 1000) return errorReply(405, 'UNSUPPORTED', "Invalid parameter at 'maxResults'");
    const token = new RegExp(`[?&]${name}=([^&]*)`).exec(request.url.search)?.[1];
    const start = token === undefined ? 0 : Number(/^a%2Fb\+(\d+),%3d=$/.exec(token)?.[1]);
    if (Number.isNaN(start)) return errorReply(405, 'UNSUPPORTED', "Invalid parameter at 'NextToken'");
    const end = start + Math.min(size, most);
    const link = end < tags.length && next(`${origin(request)}${PATH}?${name}=a%2Fb+${end},%3d=&n=${size}`);
    return reply(
      200,
      { name: NAME, tags: tags.slice(start, end) },
      { 'content-type': 'text/plain', ...(link && { link }) },
    );
  };
}

// Simulations, from the registries' source code and public bug reports.
const VENDORS: Record<string, Listing> = {
  'distribution 2.8': (tags) => linked(tags.length > 0 ? tags : null),
  'distribution 3': paging((query, { url }) => next(`${url.origin}${PATH}?${query}`), { most: 1000 }),
  crane: (tags, request) => {
    const { page } = pageOf(tags.toSorted(), request);
    return linked(page.length > 0 ? page : tags.toSorted().slice(0, 1000));
  },
  GHCR: (tags, request) => {
    // The specification reads `n=0` as a request for nothing, as a cache in front of it may.
    if (request.url.searchParams.get('n') === '0') return linked([]);
    const { page, last } = pageOf(tags, request, { usual: 100 });
    return linked(page, last && next(`${PATH}?last=${last}&n=0`));
  },
  ECR: withToken('last', ({ url }) => url.origin, 1000),
  'ECR Public': withToken('last', () => '', 1000),
  GCR: (tags) => {
    const manifest = Object.fromEntries(
      tags.map((tag) => [`sha256:${tag}`, { tag: [tag], layerId: 'x'.repeat(3000) }]),
    );
    return jsonReply(200, { child: ['sub'], manifest, name: NAME, tags });
  },
  'Artifact Registry, if it cuts tags at `n`': noLinks(),
  Quay: paging((query) => next(`https://configured.invalid${PATH}?${query}`), { most: 100 }),
  'an older Quay': withToken('next_page', () => '', 50),
  ACR: paging((query) => next(`${PATH}?${query}&orderby=`), { most: 1000 }),
  Harbor: bySpecification,
  Artifactory: (tags, { url }) => {
    const [start, size] = ['last', 'n'].map((name) => Number(url.searchParams.get(name)));
    if (Number.isNaN(start) || !Number.isInteger(start)) return reply(400);
    const link = start + size < tags.length ? next(`/v2/app/tags/list?last=${start + size}&n=${size}`) : undefined;
    return linked(tags.slice(start, start + size), link);
  },
  Nexus: paging((query, { url }) => next(`${url.origin}/repository/docker${PATH}?${query}`)),
  'a Nexus group': noLinks({ most: 100 }),
  'an early Gitea': noLinks(),
  'a registry that obeys `n` and ignores `last`': (tags, { url }) =>
    linked(tags.slice(0, Number(url.searchParams.get('n') ?? Infinity))),
  'cgr.dev': paging((query) => next(`${PATH}?${query}`), { most: 100 }),
};

describe.each(Object.entries(VENDORS))('%s', (_, listing) => {
  test.each([0, 3, 100, 1000, 1200, 2000, 2345])('gives all of %i tags', async (count) => {
    const tags = tagsUpTo(count);
    const { list, server } = await serve(listing, tags);
    expect((await list()).sort()).toEqual(tags.toSorted());
    expect(server.requests.length).toBeLessThanOrEqual(count < 100 ? 1 : Math.ceil(count / 50) + 1);
  });
});

test.each(PROFILES.map((profile) => [profile.name, profile] as const))(
  'logs in to %s for a list',
  async (_, profile) => {
    const vendor = await startVendor(profile);
    const name = profile.only === 'public' ? NAME : 'private/app';
    for (const tag of ['2', '1']) vendor.push(`${name}:${tag}`, AMD);
    const { client } = connect(vendor, profile.only === 'public' ? {} : withLogins(vendor.login));
    expect(await client.listTags(`${vendor.host}/${name}`)).toEqual(['1', '2']);
    expect(vendor.count('manifest')).toBe(0);
  },
);

describe('a Link header', () => {
  test.each<[string, (query: string) => string | string[]]>([
    ['that has `prev` first', (query) => `<?last=>; rel="prev", <?${query}>; rel="next"`],
    ['in several headers', (query) => ['<?last=>; rel=prev', `<?${query}>; rel=next`]],
    ['with a comma in its target', (query) => `<?by=a,b&${query}>;rel=next`],
    ['in capitals, with several relations', (query) => `<?${query}> ; REL = "last NEXT"`],
    [
      'with a title that looks like a link',
      (query) => `<?last=>; title="a, <b>; rel=next"; rel=prev, ${next(`?${query}`)}`,
    ],
    ['with no angle brackets', (query) => `${PATH}?${query}; rel="next"`],
    ['with a fragment', (query) => next(`?${query}#top`)],
  ])('%s is followed', async (_, link) => {
    const { list, server } = await serve(paging(link, { most: 3 }), tagsUpTo(7));
    expect([await list(), server.requests.length]).toEqual([tagsUpTo(7), 3]);
  });

  test('takes neither the request nor the login to another host', async () => {
    const other = await startServer(() => linked(['stolen']));
    const { list } = await serve(
      paging((query) => next(`${other.url}${PATH}?${query}`), { most: 3 }),
      tagsUpTo(7),
    );
    expect([await list(), other.requests]).toEqual([tagsUpTo(7), []]);
  });

  test('on an empty page is followed, unless it leads to that page', async () => {
    const pages: Record<string, Reply> = {
      '': linked([], next('?last=a')),
      a: linked(['1'], next('?last=b')),
      b: linked([], next('?last=b')),
    };
    expect(await (await serve((_, { url }) => pages[url.searchParams.get('last') ?? ''])).list()).toEqual(['1']);
  });
});

describe('a listing fails rather than give a part', () => {
  let count = 0;
  test.each<[string, Listing, string, string, number]>([
    ['repeats a page', () => linked(['1'], next('?last=1')), 'TOO_LARGE', 'repeats its pages', 2],
    [
      'goes round two pages',
      (_, { url }) =>
        linked([url.searchParams.get('last') ?? '0'], next(`?last=${url.search.endsWith('a') ? 'b' : 'a'}`)),
      'TOO_LARGE',
      'repeats its pages',
      3,
    ],
    [
      'has new cursors and no new tag',
      () => linked(['1'], next(`?last=${count++}`)),
      'TOO_LARGE',
      'repeats its pages',
      21,
    ],
    [
      'has a new tag on every page',
      () => linked([`t${count}`], next(`?last=${count++}`)),
      'TOO_LARGE',
      '2500 pages',
      2500,
    ],
    [
      'has full pages for ever, with no link',
      () => linked(Array.from({ length: 1000 }, () => `t${count++}`)),
      'TOO_LARGE',
      '100000 tags',
      101,
    ],
    [
      'has huge pages',
      () => jsonReply(200, { tags: [`t${count}`], manifest: ' '.repeat(2 ** 24) }, { link: next(`?last=${count++}`) }),
      'TOO_LARGE',
      '64 MiB',
      4,
    ],
    ['links to a path with no query', () => linked(['1'], next('/page/2')), 'INVALID_MANIFEST', 'no query', 1],
    ['is a web page', () => reply(200, '<html>Error</html>'), 'INVALID_MANIFEST', 'other than a list of tags', 1],
    [
      'is an error with the status 200',
      () => errorReply(200, 'UNKNOWN', 'oops'),
      'INVALID_MANIFEST',
      'other than a list',
      1,
    ],
    [
      "is a gateway's error",
      () => jsonReply(200, { name: 'GatewayError', message: 'down' }),
      'INVALID_MANIFEST',
      'other than a list',
      1,
    ],
    ['holds a number', () => linked(['1', 2]), 'INVALID_MANIFEST', 'other than a list', 1],
  ])('if it %s', async (_, listing, code, cause, requests) => {
    const { list, server } = await serve(listing);
    const { code: given, message } = await failure(list());
    expect([given, server.requests.length]).toEqual([code, requests]);
    expect(message).toMatch(new RegExp(`^Cannot list the tags of ${server.host}/${NAME}: .*${cause}`));
  });

  test.each([
    [404, bySpecification, 'NOT_FOUND'],
    [400, bySpecification, 'DENIED'],
    [503, bySpecification, 'UNREACHABLE'],
    [503, noLinks(), 'UNREACHABLE'],
    [429, noLinks(), 'RATE_LIMITED'],
    [401, noLinks(), 'DENIED'],
    [403, noLinks(), 'DENIED'],
  ])('if its second page gets %i (%#)', async (status, listing, code) => {
    const failing: Listing = (tags, request) =>
      request.url.searchParams.has('last') ? reply(status) : listing(tags, request);
    expect((await failure((await serve(failing, tagsUpTo(1200), { retries: 0 })).list())).code).toBe(code);
  });

  test('if a page is refused after `last` has worked once', async () => {
    let pages = 0;
    const failing: Listing = (tags, request) => (++pages === 3 ? reply(404) : noLinks()(tags, request));
    expect((await failure((await serve(failing, tagsUpTo(2500))).list())).code).toBe('NOT_FOUND');
  });
});

test('the limit is 100,000 tags', async () => {
  const tags = tagsUpTo(100_000);
  const { list } = await serve(
    withToken('last', () => '', 1000),
    tags,
  );
  expect(await list()).toHaveLength(100_000);
  tags.push('one-more');
  expect((await failure(list())).code).toBe('TOO_LARGE');
});

test('repeats and names that are no tag are left out, and a missing list is empty', async () => {
  expect(await (await serve(() => linked(['1', 'sha256:abc', '1', '\x1b[2J', '2']))).list()).toEqual(['1', '2']);
  expect(await (await serve(() => jsonReply(200, { name: NAME }))).list()).toEqual([]);
  expect(await (await serve(() => jsonReply(200, { tags: ['1'] }))).list()).toEqual(['1']);
});

test('each page has its own time, token and retries', async () => {
  const hub = await startVendor(dockerHub);
  const tags = tagsUpTo(4000);
  hub.push('private/app:1.0', AMD);
  const { manifests } = hub.repository('private/app');
  for (const tag of tags) manifests.set(tag, manifests.get('1.0')!);
  hub.inject(faults.status(429), { on: ({ url }) => url.searchParams.has('last'), times: 1 });
  hub.inject(
    (normal, ...rest) => (normal.status === 200 ? (hub.expireTokens(), faults.delay(700)(normal, ...rest)) : normal),
    { on: 'tags' },
  );
  const { client } = connect(hub, { ...withLogins(hub.login), timeoutMs: 2000 });
  expect(await client.listTags(`${hub.host}/private/app`)).toEqual(tags.toSorted());
});

test('a list is never cached, and never shown to another login', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const registry = await startRegistry({ images: { 'app:1': AMD }, auth });
  const { client } = connect(registry, { ...withLogins(auth), cache: { tagTtlMs: 60_000 } });
  const [own, other] = await Promise.allSettled(
    [client, client.withCredentials([])].map((one) => one.listTags(`${registry.host}/app`)),
  );
  expect([own, other]).toMatchObject([{ value: ['1'] }, { reason: { code: 'DENIED' } }]);
  registry.push('app:2', AMD);
  expect(await client.listTags(`${registry.host}/app:gone@sha256:${'0'.repeat(64)}`)).toEqual(['1', '2']);
});

test('a login that may pull and not list is told so, and still pulls', async () => {
  const auth = { username: 'AWS', password: 'ecr-secret', scheme: 'basic' as const };
  const registry = await startRegistry({ auth });
  registry.inject(
    (normal) => (normal.status === 200 ? errorReply(403, 'DENIED', 'no ecr:ListImages for ecr-secret') : normal),
    { on: 'tags' },
  );
  const { client, resolve } = connect(registry, withLogins(auth));
  const error = await failure(client.listTags(`${registry.host}/sample/web`));
  expect([error.code, error.message, dump(error).includes(auth.password)]).toEqual([
    'DENIED',
    expect.stringContaining('permission to list'),
    false,
  ]);
  expect((await resolve('sample/web:1')).warnings).toEqual([]);
});

test('a wrong name, an unknown repository and an abort each say so', async () => {
  const registry = await startRegistry();
  const { client } = connect(registry);
  expect((await failure(client.listTags('Team/App'))).code).toBe('INVALID_REFERENCE');
  expect((await failure(client.listTags(`${registry.host}/gone`))).code).toBe('NOT_FOUND');
  const controller = new AbortController();
  registry.inject(() => controller.abort('enough'));
  await expect(client.listTags(`${registry.host}/sample/web`, { signal: controller.signal })).rejects.toBe('enough');
});

test('a registry that has moved is listed with the login for its new place', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const target = await startRegistry({ images: { 'team/app:1': AMD }, auth });
  const credentials = ({ registry }: any) => (registry === target.host ? [auth] : []);
  const { list } = await serve((_, { url }) => reply(307, '', { location: target.url + PATH + url.search }), [], {
    credentials,
  });
  expect(await list()).toEqual(['1']);
});

describe('with mirrors', () => {
  const cached = () =>
    serve(
      paging((query) => next(`?${query}&ns=wrong.test`), { most: 2 }),
      tagsUpTo(3),
    );

  test('the registry itself is asked, since a cache lists only what it holds', async () => {
    const [mirror, origin] = [await cached(), await serve(bySpecification, tagsUpTo(5))];
    const { client, eventsOf } = connect(origin.server, { hosts: { '*': { mirrors: [mirror.server.host] } } });
    const repository = `${origin.server.host}/${NAME}`;
    expect(await client.listTags(repository)).toEqual(tagsUpTo(5));
    expect(eventsOf('tag-list')).toEqual([{ type: 'tag-list', repository, host: origin.server.host, isMirror: false }]);
    await origin.server.close();
    expect(await failure(client.listTags(repository))).toMatchObject({
      code: 'UNREACHABLE',
      message: expect.stringContaining('mirrorsOnly'),
    });
    expect(mirror.server.requests).toEqual([]);
  });

  test('under `mirrorsOnly` the first that works is asked, with its `ns` on each page', async () => {
    const [{ server }, origin] = [await cached(), await deadHost()];
    const hosts = { [origin]: { mirrors: [await deadHost(), server.host], mirrorsOnly: true } };
    const { client, eventsOf } = connect(server, { hosts, retries: 0 });
    expect(await client.listTags(`${origin}/${NAME}`)).toEqual(tagsUpTo(3));
    expect(server.requests.map(({ url }) => url.searchParams.getAll('ns'))).toEqual([[origin], [origin]]);
    expect(eventsOf('tag-list')).toMatchObject([{ host: server.host, isMirror: true }]);
  });

  test('the pages of two are never joined', async () => {
    const first = await serve((_, { url }) =>
      url.searchParams.has('last') ? reply(503) : linked(['0'], next('?last=0')),
    );
    const [second, origin] = [await cached(), await deadHost()];
    const hosts = { [origin]: { mirrors: [first.server.host, second.server.host], mirrorsOnly: true } };
    const { client } = connect(first.server, { hosts, retries: 0 });
    expect((await failure(client.listTags(`${origin}/${NAME}`))).code).toBe('UNREACHABLE');
    expect(second.server.requests).toEqual([]);
  });

  test("the nodes' configuration may rename the repository, or block it", async () => {
    const { server } = await serve(bySpecification, tagsUpTo(2));
    const text = `[[registry]]\nprefix = "old.test"\nlocation = "${server.host}/team"\n[[registry]]\nlocation = "blocked.test"\nblocked = true`;
    const { client } = connect(server, { registryConfig: folderWith({ 'registries.conf': text })() });
    expect(await client.listTags('old.test/app')).toEqual(tagsUpTo(2));
    expect((await failure(client.listTags('blocked.test/app'))).code).toBe('DENIED');
  });
});
