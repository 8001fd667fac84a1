import { deepStrictEqual } from 'node:assert';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import Docker from 'dockerode';
import { deployService, kubernetesCluster, placeWorkload } from '../../../dist/index.js';
import { atDistance, ROUND_TRIP_MS } from '../distance.js';
import { medianOf, ms, number, worstOf } from '../report.js';
import { deployment, service, storedDeployment, storedNode, storedService } from '../specs.js';
import { buildImage, IMAGES, referenceOf, times } from '../workload.js';

const OBJECTS = 1000;
const NODES = 100;

export function trials({ hosts }) {
  return [{ args: { host: hosts.http2 } }, { args: { isSwarm: true, host: hosts.undelayed.http2 } }];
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

/** The engine and the registry are equally far away, so each time is a count of round trips. */
async function deployAgain(near, counts) {
  const node = {
    ID: 'manager',
    Spec: { Role: 'manager', Availability: 'active', Labels: { pool: 'general' } },
    Description: { Hostname: 'manager', Platform: { OS: 'linux', Architecture: 'x86_64' } },
    Status: { State: 'ready' },
  };
  let stored;
  const api = await startApi((path, body) => {
    if (/\/(?:create|update)$/.test(path)) stored = storedService(JSON.parse(body), 1);
    return { '/nodes': [node], '/tasks': [] }[path] ?? stored;
  });
  const [engine, registry] = await Promise.all([`127.0.0.1:${api.port}`, near].map((host) => atDistance(host)));
  const docker = new Docker({ protocol: 'http', host: '127.0.0.1', port: engine.host.split(':')[1] });
  const spec = service(referenceOf(registry.host, 0));
  const deploy = async (wanted, action) => deepStrictEqual((await deployService(docker, wanted)).action, action);
  async function byDockerode() {
    const live = docker.getService(spec.Name);
    await live.update({ ...spec, version: (await live.inspect()).Version.Index });
  }
  async function tripsOf(work) {
    const start = performance.now();
    await work();
    return (performance.now() - start) / ROUND_TRIP_MS;
  }

  await deploy(spec, 'created');
  await counts();
  const unchanged = await tripsOf(() => deploy(spec, 'unchanged'));
  const { requests } = await counts();
  const updated = await tripsOf(() => deploy({ ...spec, Mode: { Replicated: { Replicas: 4 } } }, 'updated'));
  return { unchanged, updated, requests, dockerode: await tripsOf(byDockerode) };
}

export function measure({ isSwarm, host }, counts) {
  return isSwarm ? deployAgain(host, counts) : placeMany(host);
}

export function rows([many, repeated]) {
  const [unchanged, updated, dockerode] = ['unchanged', 'updated', 'dockerode'].map((key) => medianOf(repeated, key));
  const requests = worstOf(repeated, 'requests');
  return [
    [
      '1,000 live Deployments of 200 images, through one `cluster`',
      'The nodes are listed once',
      `${worstOf(many, 'nodeLists')} list of nodes in ${worstOf(many, 'asked')} requests to the cluster; ${ms(medianOf(many))}`,
      worstOf(many, 'nodeLists') === 1,
    ],
    [
      'A repeated `deployService`',
      "One registry round trip more than dockerode's inspect and update",
      `the time of ${number(unchanged, 1)} round trips if unchanged and ${number(updated, 1)} if updated, against ${number(dockerode, 1)}; ${requests} registry request`,
      Math.floor(Math.max(unchanged, updated)) <= Math.floor(dockerode) + 1 && requests === 1,
    ],
  ];
}
