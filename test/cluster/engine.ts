import Docker from 'dockerode';
import { type Handler, jsonReply, type Reply, type Request, startServer } from '../support/server.js';
import { swarmNode } from '../support/swarm.js';

// A stand-in for a manager's Engine API. test/real/swarm/deploy.test.ts holds the same rules against a real one.

export const refusal = (status: number, message: string) => jsonReply(status, { message });

/** As long as Swarm's own ids. */
const idOf = (name: string) => name.replace(/\W/g, '').padEnd(25, '0');

export type MockEngine = Awaited<ReturnType<typeof startEngine>>;

export async function startEngine() {
  const state = {
    nodes: [swarmNode('intel', 'linux', 'x86_64'), swarmNode('graviton', 'linux', 'aarch64')],
    services: [] as any[],
    tasks: [] as any[],
    containers: [] as object[],
    images: {} as Record<string, object>,
    networks: ['front', 'back'],
  };
  const faults: { route: RegExp; handler: Handler; times: number }[] = [];
  const find = (key: string) => state.services.find(({ ID, Spec }) => ID === key || Spec.Name === key);
  const found = (object: object | undefined, what: string) =>
    object ? jsonReply(200, object) : refusal(404, `${what} not found`);

  /** Fills in what the engine does, and stores each network by its id. */
  function stored({ name, ...spec }: any) {
    const { ContainerSpec, Networks } = spec.TaskTemplate;
    const TaskTemplate = {
      ForceUpdate: 0,
      Runtime: 'container',
      ...spec.TaskTemplate,
      ContainerSpec: { Isolation: 'default', ...ContainerSpec },
      Networks: Networks?.map((network: any) => ({ ...network, Target: idOf(network.Target) })),
    };
    return { Name: name, Labels: {}, Mode: { Replicated: { Replicas: 1 } }, ...spec, TaskTemplate };
  }

  function add(spec: object) {
    const service = { ID: idOf(`service${state.services.length}x`), Version: { Index: 1 }, Spec: stored(spec) };
    state.services.push(service);
    return service;
  }

  function serve({ method, path, url, body }: Request): Reply {
    const [, kind, key] = /^\/(\w+)\/?(.*?)(?:\/json|\/update)?$/.exec(path)!;
    if (method === 'POST' && key === 'create') {
      const spec = JSON.parse(body);
      if (find(spec.Name ?? spec.name)) return refusal(409, 'name conflicts with an existing object');
      return jsonReply(201, { ID: add(spec).ID });
    }
    const service = find(key);
    if (method === 'POST' && service) {
      if (url.searchParams.get('version') !== String(service.Version.Index))
        return refusal(500, 'rpc error: code = Unknown desc = update out of sequence');
      Object.assign(service, { PreviousSpec: service.Spec, Spec: stored(JSON.parse(body)), UpdateStatus: undefined });
      service.Version.Index += 1;
      return jsonReply(200, { Warnings: null });
    }
    if (kind === 'services' && key) return found(service, `service ${key}`);
    if (kind === 'images') return found(state.images[key], 'image');
    if (kind === 'info') return jsonReply(200, { Name: 'intel', Swarm: { NodeID: 'id-intel' } });
    if (kind !== 'networks') return found(state[kind as 'nodes'], 'page');
    const Name = state.networks.find((name) => idOf(name) === key);
    return found(Name ? { Name } : undefined, `network ${key}`);
  }

  const server = await startServer((request, response) => {
    const fault = faults.find(({ route, times }) => times > 0 && route.test(`${request.method} ${request.path}`));
    if (!fault) return serve(request);
    fault.times -= 1;
    return fault.handler(request, response);
  });
  const writes = () => server.requests.filter(({ method }) => method === 'POST');
  return {
    ...server,
    state,
    add,
    serve,
    writes,
    docker: new Docker({ host: '127.0.0.1', port: server.port }),
    routes: () => server.requests.map(({ method, path }) => `${method} ${path}`),
    /** The X-Registry-Auth of the last write, decoded. */
    loginSent() {
      const header = writes().at(-1)!.headers['x-registry-auth'];
      return header === undefined ? undefined : JSON.parse(Buffer.from(header, 'base64url').toString());
    },
    /** Answers the requests that match, as in `GET /nodes`. */
    inject(route: RegExp, answer: Reply | Handler, times = Infinity) {
      faults.push({ route, handler: typeof answer === 'function' ? answer : () => answer, times });
    },
    /** Gives the engine an image that was built there. */
    build(image: string, Id = 'sha256:first', fields: object = {}) {
      state.images[image] = { Id, Os: 'linux', Architecture: 'amd64', RepoTags: [image], RepoDigests: [], ...fields };
    },
    /** A task of the first service's present spec. */
    task(ID: string, State: string, { Err, ...fields }: any = {}) {
      const [{ ID: ServiceID, Spec }] = state.services;
      const DesiredState = ['failed', 'rejected', 'shutdown'].includes(State) ? 'shutdown' : 'running';
      const Status = { State, Err };
      return { ID, ServiceID, Slot: 1, NodeID: 'id-intel', Spec: Spec.TaskTemplate, DesiredState, Status, ...fields };
    },
  };
}
