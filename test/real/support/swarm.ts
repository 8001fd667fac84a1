import type Docker from 'dockerode';
import { startEngine, type Engine, type Machine } from './engine.js';
import { freePort, until } from './processes.js';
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
}

interface SwarmState {
  Version: { Index: number };
  Spec: object;
  JoinTokens: { Worker: string };
  TLSInfo: { TrustRoot: string };
}

const nanoseconds = (seconds: number) => seconds * 1e9;

/** Starts an x86_64 manager and its workers. Each engine has the label `machine=<its architecture>`. */
export async function startSwarm(options: SwarmOptions = {}): Promise<Swarm> {
  const { workers = ['i686', 'aarch64', 'armv7l'], standIns = [], lost = [] } = options;
  const machines: Machine[] = ['x86_64', ...workers];
  const started = await Promise.all(machines.map((machine) => startEngine(machine, [`machine=${machine}`])));
  const [manager, ...workerEngines] = started;
  const { docker } = manager;
  const nodes = async () => (await docker.listNodes()) as SwarmNode[];
  const listenOn = async () => {
    const address = `127.0.0.1:${String(await freePort())}`;
    return { ListenAddr: address, AdvertiseAddr: address };
  };

  const managerAddresses = await listenOn();
  await docker.swarmInit({ ...managerAddresses, DataPathPort: await freePort() });
  const inspect = async () => (await docker.swarmInspect()) as SwarmState;
  const { JoinTokens, TLSInfo } = await inspect();
  const access = { address: managerAddresses.ListenAddr, token: JoinTokens.Worker, ca: TLSInfo.TrustRoot };

  const joined = [];
  for (const standIn of lost) joined.push(await joinStandIn(access, standIn));
  // From here on no node is marked down, however loaded the machine is.
  await until('a long heartbeat period', async () => {
    const { Version, Spec } = await inspect();
    await docker.swarmUpdate({ ...Spec, version: Version.Index, Dispatcher: { HeartbeatPeriod: nanoseconds(3600) } });
    return true;
  });
  for (const standIn of standIns) joined.push(await joinStandIn(access, standIn));
  await Promise.all(
    workerEngines.map(async (engine) => {
      await engine.docker.swarmJoin({ ...(await listenOn()), RemoteAddrs: [access.address], JoinToken: access.token });
    }),
  );
  await until('every node to report', async () => {
    const states = new Map((await nodes()).map((node) => [nodeName(node), node.Status.State]));
    const ready = [...machines, ...standIns.map(({ name }) => name)].every((name) => states.get(name) === 'ready');
    return ready && lost.every(({ name }) => states.get(name) === 'down');
  });

  const parts = [...joined, ...started];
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
    async stop() {
      for (const part of parts) await part.stop();
    },
  };
}
