import { once } from 'node:events';
import { renameSync, writeFileSync } from 'node:fs';
import { Agent as HttpsAgent, request as httpsRequest } from 'node:https';
import { connect as connectTcp } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { expect, test } from 'vitest';
import { ARM64 } from '../support/answers.js';
import { silence, until } from '../support/faults.js';
import { admitted } from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import { certificates, createAuthority } from '../support/tls.js';
import { eventually, startWebhook, tlsFlags } from '../webhook/command.js';
import { pod, reviewOf } from '../webhook/support.js';
import { run, scratch } from './support.js';

const images = { 'private-name:1': [ARM64] };

test('places a pod over HTTPS, logs one line for it, and counts it without naming the image', async () => {
  const registry = await startRegistry({ images });
  const webhook = await startWebhook(['--allow-host', registry.host, '--tolerate']);
  const object = pod(`${registry.host}/private-name:1`);
  object.spec.containers[0].env = [{ name: 'PASSWORD', value: 'opensesame' }];
  const [{ stored }] = [await webhook.create(object), await webhook.create(object)];
  // The index is fetched and its entry is checked for the first pod, and the second pod costs nothing.
  expect([admitted(stored), stored.spec.tolerations.length, registry.count('manifest')]).toEqual([['arm64'], 1, 2]);

  const line = {
    event: 'review',
    namespace: 'shop',
    name: 'app-',
    result: 'placed',
    images: [{ decidedBy: 'source' }],
  };
  await eventually(() => expect(webhook.log()).toMatchObject([{ event: 'listening' }, line, line]));
  const { text } = await webhook.send('/metrics');
  expect(text).toContain('image_placement_reviews_total{result="placed"} 2');
  expect(text + JSON.stringify(webhook.log()).replaceAll('private-name', '')).not.toMatch(/private-name|opensesame/);
  expect([(await webhook.send('/healthz')).status, (await webhook.send('/other')).status]).toEqual([200, 404]);
});

test('dials no loopback registry that it was not told of', async () => {
  const [registry, webhook] = await Promise.all([startRegistry({ images }), startWebhook(['--plain-http', '*'])]);
  const { allowed, patch } = await webhook.create(pod(`${registry.host}/private-name:1`));
  expect([allowed, patch, registry.requests]).toEqual([true, [], []]);
  await eventually(() => expect(webhook.log()[1].images[0].error).toContain('--allow-host'));
});

test("answers inside the API server's timeout, though its own deadline is longer", async () => {
  const registry = await startRegistry({ images });
  registry.inject(silence);
  const webhook = await startWebhook(['--allow-host', registry.host, '--deadline=29s', '--timeout=2m']);
  const { warnings } = await webhook.create(pod(`${registry.host}/private-name:1`), { path: '/mutate?timeout=1s' });
  expect(warnings).toEqual([expect.stringContaining('TIMEOUT')]);
});

test('refuses what is no review, and a body past the limit whether or not it says its length', async () => {
  const webhook = await startWebhook();
  const big = Buffer.alloc(7 * 2 ** 20 + 1, ' ');
  const statusOf = async (body: unknown) => (await webhook.send('/', body)).status;
  expect([await statusOf('{'), await statusOf('{}'), await statusOf(big), await statusOf([big].values())]).toEqual([
    400, 400, 413, 413,
  ]);
  expect((await webhook.create(pod('x', { nodeName: 'a' }))).allowed).toBe(true);
});

test('takes a rotated certificate, and keeps the old one while the files do not match', async () => {
  const webhook = await startWebhook();
  const next = await createAuthority('Next CA');
  const { cert, key } = await next.issue();
  const replace = (path: string, text: string) => (writeFileSync(`${path}.new`, text), renameSync(`${path}.new`, path));
  replace(webhook.cert, cert);
  await eventually(() => expect(webhook.log().at(-1).event).toBe('certificate kept'));
  expect((await webhook.send('/healthz')).status).toBe(200);
  replace(webhook.key, key);
  await eventually(() => expect(webhook.log().at(-1).event).toBe('certificate reloaded'));
  expect((await webhook.send('/healthz', undefined, { ca: next.ca })).status).toBe(200);
});

test.skipIf(process.platform === 'win32')(
  'on SIGTERM it answers the review that it has, and exits with 0',
  async () => {
    const registry = await startRegistry({ images });
    const webhook = await startWebhook(['--allow-host', registry.host, '--deadline=20s']);
    // Longer than the second that the other commands get to stop.
    const draining = eventually(() => expect(webhook.log().at(-1).event).toBe('draining'));
    registry.inject(until(draining.then(() => once(AbortSignal.timeout(1500), 'abort'))));
    const creating = webhook.create(pod(`${registry.host}/private-name:1`));
    await eventually(() => expect(registry.requests).not.toEqual([]));
    // A connection that never sends a request must not hold it up.
    const idle = connectTls({ host: '127.0.0.1', port: webhook.port, ca: (await certificates()).ca }).on(
      'error',
      () => {},
    );
    await once(idle, 'secureConnect');
    // Nor must one that never starts its handshake.
    await once(
      connectTcp(webhook.port, '127.0.0.1').on('error', () => {}),
      'connect',
    );
    webhook.child.kill('SIGTERM');
    expect([admitted((await creating).stored), (await webhook.result).code]).toEqual([['arm64'], 0]);
  },
);

test.skipIf(process.platform === 'win32')(
  'its log lines are bounded, and a log that nobody reads does not keep it from exiting',
  async () => {
    const webhook = await startWebhook(['--no-enforce']);
    const names = (count: number) => Array.from({ length: count }, (_, at) => `127.0.0.1:1/${'a'.repeat(200)}:${at}`);
    for (const count of [20_000, 256])
      await webhook.create(pod(names(count).map((name) => (count > 256 ? name.slice(-20) : name))));
    await webhook.create(pod('A'.repeat(2 ** 20)));
    await eventually(() =>
      expect(webhook.log()).toMatchObject([{}, { reason: 'TOO_LARGE' }, { moreImages: 240 }, { result: 'failed' }]),
    );
    expect(JSON.stringify(webhook.log()).length).toBeLessThan(30_000);

    webhook.child.stdout.pause();
    for (let reviews = 0; reviews < 40; reviews++) await webhook.create(pod(names(16)));
    webhook.child.kill('SIGTERM');
    expect(await once(webhook.child, 'exit')).toEqual([0, null]);
  },
);

test('with --client-ca, a review needs a certificate from that authority, and a probe does not', async () => {
  const [authority, { client: stranger }] = [await createAuthority('API server CA'), await certificates()];
  const webhook = await startWebhook(['--client-ca', scratch('ca.crt', authority.ca)]);
  const body = JSON.stringify(reviewOf(pod('x', { nodeName: 'a' })));
  const statuses = [];
  for (const identity of [await authority.issue(), stranger, {}])
    statuses.push((await webhook.send('/', body, identity)).status);
  expect([...statuses, (await webhook.send('/healthz')).status]).toEqual([200, 403, 403, 200]);
});

test('a client with no valid certificate gains nothing by resuming its TLS session', async () => {
  const [authority, { ca, client: stranger }] = [await createAuthority('API server CA'), await certificates()];
  const { port } = await startWebhook(['--client-ca', scratch('ca.crt', authority.ca)]);
  for (const [identity, status] of [
    [{}, 403],
    [stranger, 403],
    [await authority.issue(), 200],
  ] as const) {
    const agent = new HttpsAgent({ ca, ...identity });
    const seen: unknown[] = [];
    while (seen.length < 2) {
      const sent = httpsRequest({ host: '127.0.0.1', port, method: 'POST', agent }).end(
        JSON.stringify(reviewOf(pod('x', { nodeName: 'a' }))),
      );
      const [response] = await once(sent, 'response');
      seen.push([response.statusCode, response.socket.isSessionReused()]);
      await once(response.resume(), 'end');
    }
    expect(seen).toEqual([
      [status, false],
      [status, true],
    ]);
  }
});

test.each<[string[], number, RegExp]>([
  [['--pull-secrets'], 2, /needs --client-ca, or --trust-network-policy/],
  [['--pull-secrets', '--trust-network-policy'], 1, /KUBERNETES_SERVICE_HOST is not set/],
  [['--release-held'], 1, /KUBERNETES_SERVICE_HOST is not set/],
  [['--image-credential-provider-config=a.yaml'], 2, /need each other/],
  [
    ['--image-credential-provider-config=a.yaml', '--image-credential-provider-bin-dir=.'],
    2,
    /a.yaml: there is no such file/,
  ],
  [['--deadline=1m'], 2, /--deadline must be/],
  [['--listen=https'], 2, /Write it like 8443/],
  [['--fleet=linux/arn64'], 2, /--fleet/],
  [['--tls-key=missing.key'], 1, /missing.key cannot be read/],
  [['--registry-config=missing.toml'], 2, /missing.toml/],
])('%j stops it at the start', async (more, code, message) => {
  expect(await run([...(await tlsFlags()).flags, ...more])).toEqual({
    code,
    stdout: '',
    stderr: expect.stringMatching(message),
  });
});

test('a denial names the flag, and the log keeps the name of the pod as it is', async () => {
  const webhook = await startWebhook(['--override', '*=linux/amd64', '--platform', ARM64]);
  const { text } = await webhook.send('/', JSON.stringify(reviewOf(pod('127.0.0.1:1/app'), { name: '`env`' })));
  expect(JSON.parse(text).response.status.message).toContain('--platform allows linux/arm64');
  const entry = await eventually(() =>
    webhook
      .log()
      .find(({ event }) => event === 'review')
      .valueOf(),
  );
  expect(entry).toMatchObject({ name: '`env`', error: expect.stringContaining('--platform allows') });
});
