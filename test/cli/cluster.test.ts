import { chmodSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { read } from '../files/support.js';
import { AMD, ARM64 } from '../support/answers.js';
import { status } from '../support/faults.js';
import { admitted, deployment, kubeNode, termsOf } from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, jsonReply, startServer } from '../support/server.js';
import { service, swarmNode } from '../support/swarm.js';
import { folderOf, run, silentServer, stack } from './support.js';

const CONFIG = 'image-placement.config.yaml';
const FORBIDDEN = 403;
const SWARM_NODES = [swarmNode('intel', 'linux', 'x86_64'), swarmNode('graviton', 'linux', 'aarch64')];
const KUBE_NODES = [kubeNode('intel', 'linux', 'amd64'), kubeNode('graviton', 'linux', 'arm64')];

/** Answers from `replies.json`, and notes each path in `asked.log`. A list that is not there is empty. */
const KUBECTL = `#!/usr/bin/env node
const { appendFileSync, readFileSync } = require('node:fs');
const [verb, , url] = process.argv.slice(2);
const [path, query] = verb === 'get' ? url.split('?') : [verb];
const context = process.argv.find((word) => word.startsWith('--context='));
appendFileSync(__dirname + '/asked.log', [path, context].join(' ').trim() + '\\n');
const replies = JSON.parse(readFileSync(__dirname + '/replies.json'));
const reply = replies.all ?? replies[path] ?? (query ? { kind: 'List', items: [] } : 404);
if (typeof reply === 'object') console.log(JSON.stringify(reply));
else {
  console.error({ 403: 'Error from server (Forbidden): no', 404: 'Error from server (NotFound): no' }[reply] ?? reply);
  process.exitCode = 1;
}
`;

/** A folder, a registry, a Docker Engine and a kubectl. Both clusters answer from `replies`, by path. */
async function lab() {
  const registry = await startRegistry({ images: { 'arm:1': ARM64, 'both:1': [AMD, ARM64] } });
  const replies: Record<string, unknown> = {
    '/nodes': SWARM_NODES,
    '/services': [],
    '/tasks': [],
    '/api/v1/nodes': { kind: 'NodeList', items: KUBE_NODES },
    config: { contexts: [{ context: { namespace: 'current' } }] },
  };
  const engine = await startServer(({ path }) => {
    const reply = replies[path] ?? 404;
    return typeof reply === 'number' ? jsonReply(reply, { message: 'no' }) : jsonReply(200, reply as object);
  });
  const bin = folderOf({ kubectl: KUBECTL.replace('/usr/bin/env node', process.execPath), 'asked.log': '' });
  chmodSync(join(bin, 'kubectl'), 0o755);
  const cwd = folderOf({});
  return {
    registry,
    replies,
    arm: `${registry.host}/arm:1`,
    both: `${registry.host}/both:1`,
    write: (name: string, content: string | object) =>
      writeFileSync(join(cwd, name), typeof content === 'string' ? content : JSON.stringify(content)),
    text: (name: string) => readFileSync(join(cwd, name), 'utf8'),
    asked: () => [
      ...engine.requests.map(({ path }) => path),
      ...readFileSync(join(bin, 'asked.log'), 'utf8').split('\n').slice(0, -1),
    ],
    command(line: string, input: string | object = '', env: Record<string, string> = {}) {
      writeFileSync(join(bin, 'replies.json'), JSON.stringify(replies));
      return run([...line.split(' '), '--retries', '0'], {
        cwd,
        input: typeof input === 'string' ? input : JSON.stringify(input),
        env: { DOCKER_HOST: `tcp://${engine.host}`, PATH: bin, ...env },
      });
    },
  };
}

const constraintsOf = (text: string) => read(text).services.web.deploy?.placement?.constraints;
const inStack = (name: string, image: string) => ({
  ID: name,
  Spec: service(
    image,
    { Constraints: ['node.platform.arch==aarch64'] },
    {
      Name: `${name}_web`,
      Labels: { 'com.docker.stack.namespace': name },
    },
  ),
});
const deploymentAt = (namespace: string) => `/apis/apps/v1/namespaces/${namespace}/deployments/app`;

describe('a swarm', () => {
  test('gives its nodes, unless a file does', async () => {
    const { command, write, asked, both } = await lab();
    write('nodes.json', [...SWARM_NODES, swarmNode('mainframe', 'linux', 's390x')]);
    const fromFile = await command('place - --nodes nodes.json', stack(both));
    expect([constraintsOf(fromFile.stdout), asked()]).toEqual([['node.platform.arch!=s390x'], []]);
    expect(await command('place - --nodes nodes.json --cluster swarm', stack(both))).toEqual(fromFile);
    expect(asked()).toEqual(['/services']);
    expect(await command('place - --cluster swarm', stack(both))).toEqual({ code: 0, stdout: stack(both), stderr: '' });
  });

  test('is asked with --offline too, which leaves out only the registry', async () => {
    const { command, registry, both } = await lab();
    const { code, stdout } = await command(
      `place - --cluster swarm --offline --override *=${AMD},${ARM64}`,
      stack(both),
    );
    expect([code, stdout, registry.requests]).toEqual([0, stack(both), []]);
  });

  test('passes the check in an outage only for an image that the stack runs', async () => {
    const { command, write, registry, replies, arm } = await lab();
    write('a.yml', stack(arm));
    await command('place --write a.yml --cluster swarm');
    registry.inject(status(503));
    const check = (flags = '') => command(`place --diff a.yml --cluster swarm${flags}`);
    expect(await check()).toMatchObject({ code: 1, stderr: expect.stringMatching(/unchecked: .* when it is over\. /) });
    replies['/services'] = [inStack('shop', arm)];
    expect([(await check()).code, (await check(' --stack blog')).code]).toEqual([0, 1]);
    replies['/services'] = [inStack('shop', arm), inStack('blog', `${arm}0`)];
    expect([(await check(' --stack shop')).code, (await check(' --stack blog')).code]).toEqual([0, 1]);
  });

  test.each(['', ' --stack shop'])('that refuses a read gives one warning for all files (%s)', async (flags) => {
    const { command, write, text, replies, arm } = await lab();
    replies['/services'] = FORBIDDEN;
    for (const name of ['a.yml', 'b.yml']) write(name, stack(arm));
    const strict = await command(`place --write . --cluster swarm --fail-on-warning NOT_PERMITTED${flags}`);
    expect([strict.code, text('a.yml')]).toEqual([1, stack(arm)]);
    expect(await command(`place --write . --cluster swarm${flags}`)).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/^warning: .*GET \/services.*\[NOT_PERMITTED\]\n(?!.*NOT_PERMITTED)/),
    });
  });

  test.each([
    ['down', deadHost, 'UNREACHABLE'],
    ['silent', async () => (await silentServer()).host, 'TIMEOUT'],
  ])('that is %s gives one error, and nothing is written', async (_, start, code) => {
    const { command, write, text, arm } = await lab();
    for (const name of ['a.yml', 'b.yml']) write(name, stack(arm));
    const env = { DOCKER_HOST: `tcp://${await start()}` };
    const stderr = expect.stringMatching(new RegExp(`^error: The Docker Engine at [^\`\\n]*\\[${code}\\]\\n$`));
    for (const line of ['place --write . --fallback unconstrained', 'audit'])
      expect(await command(`${line} --cluster swarm --timeout 2s`, '', env)).toEqual({ code: 1, stdout: '', stderr });
    expect(text('a.yml')).toBe(stack(arm));
  });

  test('is audited whole, or judges files by its nodes', async () => {
    const { command, replies, arm, both } = await lab();
    replies['/services'] = [{ ID: 'a', Spec: service(arm) }];
    const whole = await command('audit --cluster swarm --json');
    expect([whole.code, JSON.parse(whole.stdout).items]).toMatchObject([1, [{ name: 'app', wrongNodes: ['intel'] }]]);
    const file = await command('audit --cluster swarm --json -', stack(both));
    expect([file.code, JSON.parse(file.stdout).items]).toMatchObject([0, [{ name: 'web', status: 'ok' }]]);
  });
});

// Windows cannot run a script as kubectl.
describe.skipIf(process.platform === 'win32')('a Kubernetes cluster', () => {
  test.each(['place -', 'post-render --namespace shop'])('gives its nodes to %s', async (line) => {
    const { command, arm, both } = await lab();
    const place = async (image: string) =>
      JSON.parse((await command(`${line} --cluster kubernetes`, deployment(image))).stdout);
    expect([termsOf(await place(both)), admitted(await place(arm), KUBE_NODES)]).toEqual([undefined, ['graviton']]);
  });

  test.each([
    ['place -', undefined, { HELM_NAMESPACE: 'helm' }, 'current'],
    ['place - --namespace flag', undefined, {}, 'flag'],
    ['place - --namespace flag', 'own', {}, 'own'],
    ['post-render', 'own', {}, 'own'],
    ['post-render', undefined, { HELM_NAMESPACE: 'helm' }, 'helm'],
    ['post-render --namespace flag', undefined, { HELM_NAMESPACE: 'helm' }, 'flag'],
  ])('%s, of an object in %s and with %j, looks in %s', async (line, namespace, env, expected) => {
    const { command, asked, arm } = await lab();
    await command(`${line} --cluster kubernetes`, { ...deployment(arm), metadata: { name: 'app', namespace } }, env);
    expect(asked().filter((path) => path.includes('deployments'))).toEqual([deploymentAt(expected)]);
  });

  test('passes the check in an outage only for an image that runs in that namespace', async () => {
    const { command, write, text, registry, replies, arm } = await lab();
    write('a.json', deployment(arm));
    await command('place --write a.json --cluster kubernetes');
    replies[deploymentAt('shop')] = JSON.parse(text('a.json'));
    replies[deploymentAt('old')] = deployment(`${arm}0`);
    registry.inject(status(503));
    const check = async (name: string) =>
      (await command(`place --check a.json --cluster kubernetes --namespace ${name}`)).code;
    expect([await check('shop'), await check('old'), await check('empty')]).toEqual([0, 1, 1]);
  });

  test('that is down gives one error', async () => {
    const { command, replies, arm } = await lab();
    replies.all = 'The connection to the server was refused';
    expect(await command('place - --cluster kubernetes', deployment(arm))).toEqual({
      code: 1,
      stdout: '',
      stderr: expect.stringMatching(/^error: kubectl could not ask the cluster.*\[UNREACHABLE\]\n$/),
    });
  });

  test('fails an audit if it hides a kind of workload', async () => {
    const { command, replies, both } = await lab();
    replies['/apis/apps/v1/deployments'] = { kind: 'DeploymentList', items: [deployment(both)] };
    expect(await command('audit --cluster kubernetes')).toMatchObject({ code: 0, stderr: '' });
    replies['/apis/batch/v1/jobs'] = FORBIDDEN;
    const { code, stdout, stderr } = await command('audit --cluster kubernetes --json');
    expect([code, JSON.parse(stdout), stderr]).toMatchObject([
      1,
      { items: [{ status: 'ok' }], summary: '1 workload: 1 ok', warnings: [{ code: 'NOT_PERMITTED' }] },
      expect.stringMatching(/^warning: .*list jobs\.batch.*\[NOT_PERMITTED\]\n$/),
    ]);
  });
});

test('only a flag or a named file asks for a cluster', async () => {
  const { command, write, asked, arm } = await lab();
  const refused = { code: 2, stderr: expect.stringContaining('`cluster` needs --config') };
  expect((await command('place -', stack(arm))).code).toBe(0);
  const functionConfig = { kind: 'ImagePlacement', spec: { cluster: 'kubernetes' } };
  expect(await command('kustomize', { kind: 'ResourceList', items: [deployment(arm)], functionConfig })).toMatchObject(
    refused,
  );
  write(CONFIG, 'cluster: swarm\nstack: shop\nnamespace: shop\n');
  for (const line of ['place -', 'audit']) expect(await command(line, stack(arm))).toMatchObject(refused);
  expect((await command(`place - --config ${CONFIG} --no-cluster`, stack(arm))).code).toBe(0);
  expect(asked()).toEqual([]);

  expect((await command(`place - --config ${CONFIG}`, stack(arm))).code).toBe(0);
  expect(asked().sort()).toEqual(['/nodes', '/services']);
});

test.each([
  ['audit', 'Name a file, or pass --cluster.'],
  ['audit --cluster kubernetes --namespace shop', 'every namespace is audited'],
  ['place - --cluster nomad', 'swarm, kubernetes'],
  ['place - --cluster swarm', '--cluster is for Swarm'],
  ['place - --namespace shop', '--namespace needs --cluster kubernetes'],
  ['place - --cluster kubernetes --namespace Shop/a', 'not the name of a namespace'],
  ['place - --cluster kubernetes --stack shop', '--stack needs --cluster swarm'],
  ['place - --nodes -', 'only once'],
  ['post-render --cluster kubernetes', '--namespace=NAME, or set HELM_NAMESPACE'],
])('%s is wrong use, and asks nothing', async (line, message) => {
  const { command, asked, arm } = await lab();
  expect(await command(line, deployment(arm))).toEqual({
    code: 2,
    stdout: '',
    stderr: expect.stringContaining(message),
  });
  expect(asked()).toEqual([]);
});

test('the command that explains a failure of kubectl is for the same context', async () => {
  const { command, replies, arm } = await lab();
  replies['/api/v1/nodes'] = 'error: connection refused';
  const { stderr } = await command('place - --cluster kubernetes --context prod', deployment(arm));
  expect(stderr.replace(/\s+/g, ' ')).toContain('run with the same --context: kubectl get --raw /api/v1/nodes');
});

test("an audit's fix for a target that has no node names the flag with which `place` makes it", async () => {
  const { command, replies, registry } = await lab();
  await registry.push('x86:1', AMD);
  const web = { ...deployment(`${registry.host}/x86:1`), metadata: { name: 'web' } };
  replies['/api/v1/nodes'] = { kind: 'NodeList', items: KUBE_NODES.slice(0, 1) };
  replies['/apis/apps/v1/namespaces/current/deployments/web'] = { ...web, metadata: { name: 'web', uid: '1' } };
  const { stdout } = await command('audit - --cluster kubernetes --target linux/arm64', web);
  const [, flag] = /Fix: place it again with (--fleet \S+), and deploy/.exec(stdout.replace(/\s+/g, ' ')) ?? [];
  const [plain, advised] = await Promise.all(
    ['', ` ${flag}`].map(async (more) => read((await command(`place - --cluster kubernetes${more}`, web)).stdout)),
  );
  expect([admitted(plain, KUBE_NODES), admitted(advised, KUBE_NODES)]).toEqual([['intel', 'graviton'], ['intel']]);
});

test('an audit gives the causes of a failed fix as one sentence', async () => {
  const { command, replies, arm } = await lab();
  replies['/nodes'] = SWARM_NODES.slice(0, 1);
  const { stdout } = await command('audit - --cluster swarm --target linux/arm64', service(arm));
  expect(stdout.replace(/\s+/g, ' ')).toMatch(
    /No node can run this: [^-]+; the cluster allows linux\/amd64; .*\. Use images/,
  );
});

test('the error for a new workload in an outage names the fallback', async () => {
  const { command, registry, arm } = await lab();
  await registry.close();
  const { code, stderr } = await command('place - --cluster kubernetes', deployment(arm));
  expect([code, stderr.replace(/\s+/g, ' ')]).toEqual([
    1,
    expect.stringContaining('To place it anyway, give --fallback.'),
  ]);
});

test.each([
  ['place - --context prod', {}],
  ['post-render', { HELM_KUBECONTEXT: 'prod', HELM_NAMESPACE: 'shop' }],
])('`%s` gives every call of kubectl its context', async (line, env) => {
  const { command, asked, arm } = await lab();
  expect(await command(`${line} --cluster kubernetes`, deployment(arm), env)).toMatchObject({ code: 0 });
  expect(asked()).toContain('/api/v1/nodes --context=prod');
  expect(asked().filter((call) => !call.endsWith(' --context=prod'))).toEqual([]);
});
