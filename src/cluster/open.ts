import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import type { DockerodeLike } from '../sources/engine/connection.js';
import { getIn } from '../util/data.js';
import { hasMethods, nonEmptyText, optionsObject, readOption, satisfying } from '../util/options.js';
import { type Cluster, CLUSTER_OPTIONS, type ClusterOptions, ClusterQueue, ClusterRequests } from './cluster.js';
import type { KubeConfigLike, KubernetesGetter } from './kubernetes-client.js';

// The code that talks to a cluster is loaded on first use.

/**
 * Options of {@link kubernetesCluster}.
 * @group Clusters
 */
export interface KubernetesClusterOptions extends ClusterOptions {
  /**
   * The namespace of the objects that name none.
   * @defaultValue that of the current context, else `'default'`
   */
  namespace?: string | undefined;
  /**
   * The context that kubectl uses. With a client of your own, choose the context there.
   * @defaultValue the current context
   */
  context?: string | undefined;
}

export const dockerodeSchema = satisfying<DockerodeLike>(
  (value) => hasMethods('dial')(getIn(value, ['modem'])),
  'a dockerode instance',
);
const clientSchema = satisfying<KubeConfigLike | KubernetesGetter>(
  (value) => hasMethods('applyToHTTPSOptions', 'getCurrentCluster')(value) || hasMethods('get')(value),
  'a KubeConfig, or an object with a `get` function',
);
const swarmOptionsSchema = optionsObject(CLUSTER_OPTIONS);
const kubernetesOptionsSchema = optionsObject({
  ...CLUSTER_OPTIONS,
  namespace: v.optional(nonEmptyText),
  context: v.optional(nonEmptyText),
});

/**
 * A swarm, for the `cluster` option and for {@link audit}. It supplies the nodes, the live services, and the images
 * that were built on its engine and never pushed. The manual's [Swarm](../../docs/swarm.md) page has the details.
 * @example
 * ```ts
 * import { audit, swarmCluster } from 'image-placement';
 *
 * const { summary } = await audit(swarmCluster());
 * ```
 * @param docker - A dockerode instance for a manager. Without one, the engine at `DOCKER_HOST` is asked, or else that of Docker's current context.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an argument is malformed.
 * @group Clusters
 */
export function swarmCluster(docker?: DockerodeLike, options: ClusterOptions = {}): Cluster {
  const client = readOption(v.optional(dockerodeSchema), docker, 'docker');
  const { timeoutMs } = readOption(swarmOptionsSchema, options);
  return {
    scheduler: 'swarm',
    open: async (signal) => (await import('./swarm.js')).openSwarm(client, timeoutMs, signal),
  };
}

/**
 * A Kubernetes cluster, for the `cluster` option and for {@link audit}. It supplies the nodes, the live objects, the
 * RuntimeClasses, and the pull secrets of each pod and of its service account. The manual's
 * [Kubernetes](../../docs/kubernetes.md) page lists the permissions that it needs.
 * @example
 * ```ts
 * import { kubernetesCluster, placeWorkload } from 'image-placement';
 *
 * const pod = { containers: [{ name: 'web', image: 'nginx:1.27' }] };
 * const { spec } = await placeWorkload(pod, { cluster: kubernetesCluster() });
 * ```
 * @param client - A `KubeConfig` of `@kubernetes/client-node`, or an object with a `get` function. Without one, the
 * cluster is asked through `kubectl get --raw`.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an argument is malformed.
 * @group The one call
 */
export function kubernetesCluster(
  client?: KubeConfigLike | KubernetesGetter,
  options: KubernetesClusterOptions = {},
): Cluster {
  const given = readOption(v.optional(clientSchema), client, 'client');
  const { timeoutMs, namespace, context } = readOption(kubernetesOptionsSchema, options);
  if (given && context)
    throw invalidOption('`context` is for kubectl. Choose the context in your client.', ['context']);
  const queue = new ClusterQueue();
  return {
    scheduler: 'kubernetes',
    async open(signal) {
      const [{ KubernetesSession }, { API_SERVER, apiClientOf }] = await Promise.all([
        import('./kubernetes.js'),
        import('./kubernetes-client.js'),
      ]);
      const requests = new ClusterRequests(API_SERVER, timeoutMs, signal, queue);
      return new KubernetesSession(apiClientOf(given, context), requests, namespace);
    },
  };
}
