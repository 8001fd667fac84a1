// The manual's promises in bold that no other test holds, or holds only in part.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { audit, placeWorkload, swarmCluster } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { folderOf, run, stack } from '../cli/support.js';
import { app as workload, NODES, startApiServer, startImages, stored } from '../cluster/api-server.js';
import { startEngine } from '../cluster/engine.js';
import { deployment } from '../files/support.js';
import { connect } from '../support/client.js';
import { deployment as deploymentOf } from '../support/kubernetes.js';
import { status } from '../support/faults.js';
import { createHome, pullSecret } from '../support/logins.js';
import { failure } from '../support/outcomes.js';
import { service } from '../support/swarm.js';
import { elf, file, startLab, symlink, tar } from '../verify/support.js';

const methodsOf = ({ requests }: { requests: { method: string }[] }) => new Set(requests.map(({ method }) => method));
const filesIn = (folder: string) =>
  Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'utf8')]));

// Each workload is at risk, so the audit has a fix that it could apply.
describe('an audit changes nothing', () => {
  test('in a swarm', async () => {
    const [{ x86 }, engine] = [await startImages(), await startEngine()];
    engine.add(service(x86));
    const { items } = await audit(swarmCluster(engine.docker));
    expect(items).toMatchObject([{ status: 'at-risk', fix: expect.anything() }]);
    expect(methodsOf(engine)).toEqual(new Set(['GET']));
  });

  test('in Kubernetes', async () => {
    const { x86 } = await startImages();
    const api = await startApiServer([...NODES, stored(workload('web', x86))]);
    const { items } = await audit(api.cluster);
    expect(items).toMatchObject([{ status: 'at-risk', fix: expect.anything() }]);
    expect(methodsOf(api)).toEqual(new Set(['GET']));
  });

  test('in a folder', async () => {
    const { x86 } = await startImages();
    const files = { 'stack.yml': stack(x86), 'web.yaml': deployment('web', x86) };
    const cwd = folderOf(files);
    const { stdout } = await run(['audit', '--fleet', 'linux/amd64,linux/arm64', '--json', '.'], { cwd });
    expect(JSON.parse(stdout).items).toMatchObject([{ status: 'at-risk' }, { status: 'at-risk' }]);
    expect(filesIn(cwd)).toEqual(files);
  });
});

test.each(['place web.yaml', 'place --diff web.yaml', 'place --patches web.yaml', 'post-render'])(
  '%s prints nothing if one workload of two fails',
  async (command) => {
    const { x86, host } = await startImages();
    const input = `${deployment('good', x86)}---\n${deployment('bad', `${host}/gone:1`)}`;
    const result = await run(command.split(' '), { input, cwd: folderOf({ 'web.yaml': input }) });
    expect(result).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining('NOT_FOUND') });
  },
);

test.each([
  ['is placed', 'x86:1', '', 0, 'changes'],
  ['has an image that does not exist', 'gone:1', '', 1, 'errors'],
  ['has a syntax error beside the secret', 'x86:1', ' }', 1, 'errors'],
])('the report holds no secret of a file that %s', async (_, name, damage, code, list) => {
  const { host } = await startImages();
  const fields = `        args: [--key=opensesame]\n        env: [{ name: KEY, value: opensesame }]${damage}\n`;
  const secret = 'apiVersion: v1\nkind: Secret\nmetadata: { name: key }\nstringData: { key: opensesame }\n';
  const cwd = folderOf({ 'web.yaml': `${deployment('web', `${host}/${name}`, fields)}---\n${secret}` });
  const result = await run(['place', '--write', '--report', 'report.json', 'web.yaml'], { cwd });
  const report = readFileSync(join(cwd, 'report.json'), 'utf8');
  expect([result.code, JSON.parse(report)[list]]).toMatchObject([code, [{ file: 'web.yaml' }]]);
  expect(report).not.toContain('opensesame');
});

// test/cli/config.test.ts has the other keys. `inspect` opens no cluster, even if this guard should fail.
test.each(['cluster: swarm', 'env: { TAG: a }'])('a configuration that was not named may not set %s', async (line) => {
  const { x86, registry } = await startImages();
  const { code, stderr } = await run(['inspect', x86], { cwd: folderOf({ 'image-placement.config.yaml': line }) });
  expect([code, stderr, registry.requests]).toEqual([2, expect.stringContaining('needs --config'), []]);
});

test('--patches prints no guess in an outage', async () => {
  const { x86, registry } = await startImages();
  registry.inject(status(503));
  const args = ['place', '--patches', '--retries', '0', '--fallback-platform', 'linux/arm64', '-'];
  const result = await run(args, { input: deployment('web', x86) });
  expect(result).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining('unchecked') });
});

test('a patch holds only the name of its object, the affinity and the record', async () => {
  const { x86 } = await startImages();
  const object = workload('web', x86, { serviceAccountName: 'web', volumes: [{ name: 'data', emptyDir: {} }] });
  object.spec.replicas = 3;
  object.spec.template.metadata.annotations = { owner: 'shop' };
  const { stdout } = await run(['place', '--patches', '-'], { input: JSON.stringify(object) });
  expect(parse(parse(stdout).patches[0].patch)).toEqual({
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'web' },
    spec: {
      template: {
        metadata: { annotations: { 'image-placement/record': expect.any(String) } },
        spec: { affinity: { nodeAffinity: expect.anything() } },
      },
    },
  });
});

// The stand-in helper is a script with a #! line.
test.skipIf(process.platform === 'win32').each(['credsStore', 'credHelpers'])(
  'a helper that a Secret names in %s is never run',
  async (key) => {
    const { x86, host } = await startImages({ isPrivate: true });
    const home = createHome();
    const helper = home.helper('store', `answer('ci', 'right-password');`);
    const config = { [key]: key === 'credsStore' ? 'store' : { [host]: 'store' } };
    const secret = { apiVersion: 'v1', kind: 'Secret', ...pullSecret(config) };
    const objects = [secret, workload('web', x86, { imagePullSecrets: [{ name: 'pull' }] })];
    const input = objects.map((object) => JSON.stringify(object)).join('\n---\n');
    const { code, stderr } = await run(['place', '-'], { input, env: home.env });
    expect([code, stderr, helper.runs()]).toEqual([1, expect.stringContaining('DENIED'), []]);

    // The same text in the user's own file does run it, so the helper was within reach.
    home.config(config);
    expect((await run(['place', '-'], { input, env: home.env })).code).toBe(0);
  },
);

test.each([0, 1])('`wrong` is not said if layer %i of the two that it rests on is forged', async (forged) => {
  const { repository, push, resolve } = await startLab();
  const layersWith = (note: string) => [
    tar(file('real', elf('amd64')), file('note', note)),
    tar(symlink('app', 'real'), file('note', note)),
  ];
  const { children } = push([{ platform: 'linux/arm64', layers: layersWith('a') }, { platform: 'freebsd/amd64' }]);
  const { digest } = children[0].layers[forged];
  repository.blobs.set(digest, layersWith('b')[forged]);
  expect((await failure(resolve())).code).toBe('DIGEST_MISMATCH');

  repository.blobs.set(digest, layersWith('a')[forged]);
  expect((await resolve()).manifests[0].finding).toMatchObject({ verdict: 'wrong' });
});

test('checking an image extracts nothing and runs nothing', async () => {
  const { push, image } = await startLab();
  const folder = folderOf({});
  const script = `#!/bin/sh\necho > '${join(folder, 'ran')}'\n`;
  push([{ platform: 'linux/amd64', layers: [tar(file('app', script), file('bin/sh', elf('amd64')))] }]);
  // Under these, Node.js refuses to write a file or start a process, even one that would leave no trace.
  const permission = process.allowedNodeEnvironmentFlags.has('--permission') ? 'permission' : 'experimental-permission';
  const network = process.allowedNodeEnvironmentFlags.has('--allow-net') ? '--allow-net' : '';
  const env = { NODE_OPTIONS: `--${permission} --allow-fs-read=* ${network}`, NODE_V8_COVERAGE: '' };
  const { code, stdout } = await run(['inspect', '--verify', 'content', '--json', image], { cwd: folder, env });
  expect([code, stdout]).toEqual([0, expect.stringContaining('"verdict": "right"')]);
  expect(readdirSync(folder)).toEqual([]);
});

test("a live pod stays as it is while one image's registry is down, though its other image has moved", async () => {
  const [up, down] = [await startImages(), await startImages()];
  const sources = [connect(up.registry, { retries: 0 }).client];
  const { spec: live } = await placeWorkload(deploymentOf([up.both, down.both]), { sources });
  up.registry.push('both:1', 'linux/arm64');
  const recover = down.registry.inject(status(503));
  const place = () => placeWorkload(live, { sources, previous: live });
  const during = await place();
  expect([during.restarts, during.spec]).toEqual([false, live]);

  recover();
  expect((await place()).restarts).toBe(true);
});
