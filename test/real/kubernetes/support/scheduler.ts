import { EventEmitter, once } from 'node:events';
import type { Api } from './api.js';

/** Asks the real kube-scheduler where pods go. */
export function schedulerProbe(api: Api) {
  const verdicts = new EventEmitter().setMaxListeners(0);
  let pods = 0;
  let lastPort = 20_000;

  async function announceVerdicts() {
    for (;;) {
      for await (const pod of api.watch('/api/v1/namespaces/default/pods')) {
        const refused = pod.status?.conditions?.some(({ reason }) => reason === 'Unschedulable');
        if (pod.spec?.nodeName || refused) verdicts.emit(pod.metadata.name, pod.spec.nodeName);
      }
    }
  }
  // The watch fails when the cluster stops. If it fails earlier, whoever is waiting hears why.
  announceVerdicts().catch((error) => verdicts.listenerCount('error') && verdicts.emit('error', error));

  /** Creates a pod and gives the node that it was bound to, or undefined when it is unschedulable. */
  async function bind(spec): Promise<string | undefined> {
    const name = `probe-${++pods}`;
    const [[node]] = await Promise.all([
      once(verdicts, name, { signal: AbortSignal.timeout(120_000) }),
      api.create({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec }),
    ]);
    return node;
  }

  /**
   * Every node that the scheduler admits for a pod spec, sorted. Copies that claim one host port cannot share a node,
   * so copies are created until one finds no room. Selectors, affinity and tolerations stay exactly as given.
   */
  async function admittedNodes(spec): Promise<string[]> {
    const copy = structuredClone(spec);
    const port = ++lastPort;
    copy.containers[0].ports = [{ containerPort: port, hostPort: port }];

    const nodes: string[] = [];
    for (let node = await bind(copy); node !== undefined; node = await bind(copy)) {
      if (nodes.includes(node)) throw new Error(`Two pods with host port ${port} were bound to ${node}`);
      nodes.push(node);
    }
    return nodes.sort();
  }

  return { bind, admittedNodes };
}
