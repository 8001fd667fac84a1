import type Docker from 'dockerode';
import { START_STEP_MS, startEngine, type Engine, type Machine } from './engine.js';
import { freePort, until, within } from './processes.js';
import { joinStandIn, type StandIn, type SwarmAccess } from './stand-in-node.js';

export interface SwarmNode {
  ID: string;
  Version: { Index: number };
  Spec: { Labels: Record<string, string>; Role: string; Availability: string };
  Description?: { Hostname?: string; Platform?: { OS?: string; Architecture?: string } };
  Status: { State: string; Addr?: string };
}

export interface Swarm {
  /** The x86_64 engine. */
  manager: Engine;
  docker: Docker;
  engines: Map<Machine, Engine>;
  access: SwarmAccess;
  nodes(): Promise<SwarmNode[]>;
  updateNode(name: string, change: Partial<SwarmNode['Spec']>): Promise<void>;
  stop(): Promise<void>;
}

export const nodeName = (node: SwarmNode) => node.Description?.Hostname ?? node.ID;

interface SwarmOptions {
  workers?: Machine[];
  standIns?: StandIn[];
  /** Stand-ins that join and then fall silent, until the manager marks them down. */
  lost?: StandIn[];
  /** Added to each engine's daemon.json. */
  settings?: object;
}

interface SwarmState {
  Version: { Index: number };
  Spec: object;
  JoinTokens: { Worker: string };
  TLSInfo: { TrustRoot: string };
}

const nanoseconds = (seconds: number) => seconds * 1e9;

const START_ATTEMPTS = 3;

type Part = Pick<Engine, 'stop'>;

async function stopAll(parts: Part[]) {
  for (const part of parts.toReversed()) await part.stop();
}

/** Starts an x86_64 manager and its workers. Each engine has the label `machine=<its architecture>`. */
export async function startSwarm(options: SwarmOptions = {}): Promise<Swarm> {
  // Now and then an engine sticks while it starts or joins. Nothing has been tested by then, so we start again.
  for (let attempt = 1; ; attempt += 1) {
    const parts: Part[] = [];
    try {
      return await assemble(options, parts);
    } catch (error) {
      await stopAll(parts);
      if (attempt === START_ATTEMPTS) throw error;
      console.warn('The swarm did not start:', error);
    }
  }
}

/** Adds all that it starts to `parts`. */
async function assemble(options: SwarmOptions, parts: Part[]): Promise<Swarm> {
  const { workers = ['i686', 'aarch64', 'armv7l'], standIns = [], lost = [] } = options;
  const machines: Machine[] = ['x86_64', ...workers];
  const starting = machines.map((machine) => startEngine(machine, [`machine=${machine}`], options.settings));
  for (const result of await Promise.allSettled(starting)) if (result.status === 'fulfilled') parts.push(result.value);
  const started = await Promise.all(starting);
  const [manager, ...workerEngines] = started;
  const { docker } = manager;
  const nodes = async () => (await docker.listNodes()) as SwarmNode[];
  const listenOn = async () => {
    const address = `127.0.0.1:${String(await freePort())}`;
    return { ListenAddr: address, AdvertiseAddr: address };
  };

  const managerAddresses = await listenOn();
  await within(START_STEP_MS, 'the manager', docker.swarmInit({ ...managerAddresses, DataPathPort: await freePort() }));
  const inspect = async () => (await docker.swarmInspect()) as SwarmState;
  const { JoinTokens, TLSInfo } = await inspect();
  const access = { address: managerAddresses.ListenAddr, token: JoinTokens.Worker, ca: TLSInfo.TrustRoot };

  for (const standIn of lost) parts.push(await joinStandIn(access, standIn));
  // From here on no node is marked down, however loaded the machine is.
  await until('a long heartbeat period', async () => {
    const { Version, Spec } = await inspect();
    await docker.swarmUpdate({ ...Spec, version: Version.Index, Dispatcher: { HeartbeatPeriod: nanoseconds(3600) } });
    return true;
  });
  for (const standIn of standIns) parts.push(await joinStandIn(access, standIn));
  await Promise.all(
    workerEngines.map(async (engine, index) => {
      const request = { ...(await listenOn()), RemoteAddrs: [access.address], JoinToken: access.token };
      await within(START_STEP_MS, `${workers[index]} to join`, engine.docker.swarmJoin(request));
    }),
  );
  await until('every node to report', async () => {
    const states = new Map((await nodes()).map((node) => [nodeName(node), node.Status.State]));
    const ready = [...machines, ...standIns.map(({ name }) => name)].every((name) => states.get(name) === 'ready');
    return ready && lost.every(({ name }) => states.get(name) === 'down');
  });

  return {
    manager,
    docker,
    engines: new Map(machines.map((machine, index) => [machine, started[index]])),
    access,
    nodes,
    async updateNode(name, change) {
      // The manager refuses the update if the node has reported in since it was read.
      await until(`an update of ${name}`, async () => {
        const node = (await nodes()).find((candidate) => nodeName(candidate) === name);
        if (node) await docker.getNode(node.ID).update({ version: node.Version.Index, ...node.Spec, ...change });
        return node;
      });
    },
    stop: () => stopAll(parts),
  };
}
