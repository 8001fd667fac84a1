import { type Command, InvalidArgumentError, Option } from 'commander';
import type { Cluster } from '../cluster/cluster.js';
import { kubernetesCluster, swarmCluster } from '../cluster/open.js';
import type { ClusterFileSettings } from '../files/cluster-file.js';
import { isDnsName } from '../schedulers/kubernetes/selector.js';
import { CLUSTER_NAMES } from './config-keys.js';
import type { Configured } from './config.js';
import { each, nonEmpty } from './flags.js';
import { readListings } from './input.js';
import { CommandError } from './terminal.js';

// The flags that say which cluster to ask, or that give its nodes in a file.

export interface ClusterFlags {
  cluster?: Cluster['scheduler'] | false;
  namespace?: string | undefined;
  context?: string | undefined;
  stack?: string;
  nodes?: string[];
}

export function addClusterFlags(command: Command): void {
  addNodeFlags(command, 'read its nodes and what it runs');
  command.option('--namespace <name>', 'the Kubernetes namespace of the objects that name none', namespaceName);
}

/** The flags of a command that needs only a cluster's nodes. */
export function addNodeFlags(command: Command, clusterHelp = 'read its nodes'): void {
  command
    .optionsGroup('Cluster:')
    .addOption(
      new Option('--cluster <kind>', `${clusterHelp}, in Docker's or kubectl's current context`).choices(CLUSTER_NAMES),
    )
    .option('--no-cluster', 'ask no cluster, whatever the configuration says')
    .option('--nodes <file>', 'the nodes, as kubectl or Docker lists them; repeatable', each(nonEmpty))
    .option('--context <name>', 'the context of kubectl, in place of the current one', nonEmpty);
}

/** Nothing would be found in a namespace that cannot exist, and that would look like a first deployment. */
function namespaceName(text: string): string {
  if (!isDnsName(text)) throw new InvalidArgumentError('That is not the name of a namespace.');
  return text;
}

/** The cluster that was asked for, if any. It is not contacted yet. */
export function clusterFrom(flags: Configured<ClusterFlags & { timeout?: number }>): Cluster | undefined {
  const { cluster, namespace, context, configured } = flags;
  for (const [key, needed] of [
    ['namespace', 'kubernetes'],
    ['context', 'kubernetes'],
    ['stack', 'swarm'],
  ] as const) {
    // One configuration file may serve runs with and without a cluster.
    if (flags[key] !== undefined && cluster !== needed && !configured.keys.includes(key))
      throw new CommandError(`--${key} needs --cluster ${needed}.`, 2);
  }
  if (!cluster) return undefined;
  const timeoutMs = flags.timeout ?? configured.client.timeoutMs;
  return cluster === 'swarm'
    ? swarmCluster(undefined, { timeoutMs })
    : kubernetesCluster(undefined, { timeoutMs, namespace, context });
}

/** Gives `undefined` if no file was named, so that a cluster is asked for its nodes. */
export async function readNodes(
  { nodes: paths }: ClusterFlags,
  settings: Omit<ClusterFileSettings, 'filename'> & { signal: AbortSignal },
): Promise<object[] | undefined> {
  if (!paths) return undefined;
  const { readClusterFile } = await import('../files/cluster-file.js');
  const listings = await readListings(paths, settings.signal, ({ bytes, filename }) =>
    readClusterFile(bytes, { ...settings, filename }),
  );
  return listings.flatMap(({ objects }) => objects) as object[];
}
