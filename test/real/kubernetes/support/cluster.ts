import { randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createCertificate } from '../../support/certificates.js';
import { acceptsConnections } from '../../support/network.js';
import { type Daemon, freePort, run, scratchDirectory, startDaemon } from '../../support/processes.js';
import { apiClient } from './api.js';

const LOOPBACK = '127.0.0.1';

/**
 * Starts etcd, kube-apiserver and kube-scheduler, and kube-controller-manager if any `controllers` are named.
 * There is no kubelet: the nodes are only API objects, so pods are bound but never run.
 */
export async function startCluster(nodes: object[], controllers: string[] = [], apiServerFlags: object = {}) {
  const directory = scratchDirectory('kubernetes');
  const daemons: Daemon[] = [];
  async function start(program: string, flags: Record<string, unknown>, ready: () => Promise<unknown>) {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    daemons.unshift(await startDaemon(program, args, ready));
  }
  async function file(name: string, content: string | object) {
    await writeFile(join(directory, name), typeof content === 'string' ? content : JSON.stringify(content));
    return join(directory, name);
  }

  const [etcdPort, peerPort, apiPort] = [await freePort(), await freePort(), await freePort()];
  const etcd = `http://${LOOPBACK}:${etcdPort}`;
  const server = `https://${LOOPBACK}:${apiPort}`;
  const token = randomUUID();
  const { cert, certFile, keyFile } = await createCertificate('kubernetes', { address: LOOPBACK });
  const api = apiClient(server, token, cert);
  const kubeconfig = await file('kubeconfig', {
    'current-context': 'lab',
    contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'lab' } }],
    clusters: [{ name: 'lab', cluster: { server, 'certificate-authority': certFile } }],
    users: [{ name: 'lab', user: { token } }],
  });

  await start(
    'etcd',
    {
      'data-dir': join(directory, 'etcd'),
      'listen-client-urls': etcd,
      'advertise-client-urls': etcd,
      'listen-peer-urls': `http://${LOOPBACK}:${peerPort}`,
      'unsafe-no-fsync': true,
    },
    () => acceptsConnections(LOOPBACK, etcdPort),
  );
  await start(
    'kube-apiserver',
    {
      'etcd-servers': etcd,
      'bind-address': LOOPBACK,
      'advertise-address': LOOPBACK,
      'secure-port': apiPort,
      'endpoint-reconciler-type': 'none',
      'service-cluster-ip-range': '10.0.0.0/24',
      'tls-cert-file': certFile,
      'tls-private-key-file': keyFile,
      'token-auth-file': await file('tokens.csv', `${token},lab,lab,system:masters\n`),
      'service-account-issuer': server,
      'service-account-key-file': certFile,
      'service-account-signing-key-file': keyFile,
      'allow-privileged': true,
      // These two wait for controllers and kubelets that are not running.
      'disable-admission-plugins': 'ServiceAccount,TaintNodesByCondition',
      ...apiServerFlags,
    },
    () => Promise.all([api.get('/readyz'), api.get('/api/v1/namespaces/default')]),
  );

  // The scheduler lists the nodes before it takes its first pod, so no verdict rests on a partial cluster.
  await Promise.all(nodes.map((node) => api.create(node)));
  const config = await file('scheduler.json', {
    apiVersion: 'kubescheduler.config.k8s.io/v1',
    kind: 'KubeSchedulerConfiguration',
    leaderElection: { leaderElect: false },
    clientConnection: { kubeconfig, qps: 1000, burst: 1000 },
  });
  // Pods wait for these two, so the tests need not.
  const atOnce = () => Promise.resolve();
  await start('kube-scheduler', { config, 'secure-port': 0 }, atOnce);
  if (controllers.length > 0) {
    await start(
      'kube-controller-manager',
      { kubeconfig, controllers, 'leader-elect': false, 'secure-port': 0 },
      atOnce,
    );
  }

  return {
    api,
    kubeconfig,
    port: apiPort,
    caFile: certFile,
    kubectl: (args: string[], input?: string) => run('kubectl', args, { input, env: { KUBECONFIG: kubeconfig } }),
    async stop() {
      await api.close();
      for (const daemon of daemons) await daemon.stop();
    },
  };
}
