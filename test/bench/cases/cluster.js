import { deepStrictEqual } from 'node:assert';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import Docker from 'dockerode';
import { deployService, kubernetesCluster, placeWorkload } from '../../../dist/index.js';
import { medianOf, ms, worstOf } from '../report.js';
import { deployment, service, storedDeployment, storedNode, storedService } from '../specs.js';
import { buildImage, IMAGES, referenceOf, times } from '../workload.js';

const OBJECTS = 1000;
const NODES = 100;

export function trials({ hosts }) {
  return ['kubernetes', 'swarm'].map((scheduler) => ({ args: { scheduler, host: hosts.http2 } }));
}

/** A cluster's API on loopback. `answer` gives the reply for a path, or `undefined` for a 404. */
async function startApi(answer) {
  const paths = [];
  const server = createServer(async (request, response) => {
    const [path] = request.url.split('?');
    paths.push(path);
    const reply = answer(path, await text(request));
    response.writeHead(reply ? 200 : 404, { 'content-type': 'application/json' }).end(JSON.stringify(reply ?? {}));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { port: server.address().port, paths };
}

/** Adopts running Deployments, on nodes of amd64 and arm64. */
async function placeMany(host) {
  const nodes = times(NODES, (at) => {
    const architecture = at % 2 ? 'arm64' : 'amd64';
    const labels = { 'kubernetes.io/os': 'linux', 'kubernetes.io/arch': architecture, pool: 'general' };
    return storedNode(`node-${at}`, labels, { operatingSystem: 'linux', architecture }, []);
  });
  const live = times(OBJECTS, (at) => storedDeployment(deployment(referenceOf(host, at % IMAGES)), at));
  const lists = { '/api/v1/nodes': nodes, '/apis/apps/v1/namespaces/shop/deployments': live };
  const { port, paths } = await startApi((path) => lists[path] && { kind: 'List', items: lists[path] });
  async function get(path) {
    const response = await fetch(`http://127.0.0.1:${port}${path}`);
    return response.ok ? response.json() : undefined;
  }

  const start = performance.now();
  const { spec } = await placeWorkload(live, { cluster: kubernetesCluster({ get }) });
  const elapsed = performance.now() - start;
  const runsOnBoth = (at) => ['linux/amd64', 'linux/arm64'].every((one) => buildImage(at).platforms.includes(one));
  deepStrictEqual(
    spec.map((object, at) => object === live[at]),
    times(OBJECTS, (at) => runsOnBoth(at % IMAGES)),
  );
  return { ms: elapsed, asked: paths.length, nodeLists: paths.filter((path) => path === '/api/v1/nodes').length };
}

async function deployTwice(host, counts) {
  const node = {
    ID: 'manager',
    Spec: { Role: 'manager', Availability: 'active', Labels: { pool: 'general' } },
    Description: { Hostname: 'manager', Platform: { OS: 'linux', Architecture: 'x86_64' } },
    Status: { State: 'ready' },
  };
  let stored;
  const { port, paths } = await startApi((path, body) => {
    if (path === '/services/create') stored = storedService(JSON.parse(body), 1);
    return path === '/nodes' ? [node] : stored;
  });
  const docker = new Docker({ protocol: 'http', host: '127.0.0.1', port });
  const deploy = async () => (await deployService(docker, service(referenceOf(host, 0)))).action;
  deepStrictEqual(await deploy(), 'created');
  await counts();
  paths.length = 0;

  const start = performance.now();
  deepStrictEqual(await deploy(), 'unchanged');
  return { ms: performance.now() - start, asked: paths.length, ...(await counts()) };
}

export function measure({ scheduler, host }, counts) {
  return scheduler === 'swarm' ? deployTwice(host, counts) : placeMany(host);
}

export function rows([many, repeated]) {
  return [
    [
      '1,000 live Deployments of 200 images, through one `cluster`',
      'The nodes are listed once',
      `${worstOf(many, 'nodeLists')} list of nodes in ${worstOf(many, 'asked')} requests to the cluster; ${ms(medianOf(many))}`,
      worstOf(many, 'nodeLists') === 1,
    ],
    [
      'A repeated `deployService`',
      'One registry request',
      `${worstOf(repeated, 'requests')} to the registry, ${worstOf(repeated, 'asked')} to the engine; ${ms(medianOf(repeated))}`,
      worstOf(repeated, 'requests') === 1,
    ],
  ];
}
