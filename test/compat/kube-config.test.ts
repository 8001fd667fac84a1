import assert from 'node:assert/strict';
import { after, test, type TestContext } from 'node:test';
import { inspect } from 'node:util';
import { KubeConfig as KubeConfig2 } from '@kubernetes/client-node';
import { KubeConfig as KubeConfig1 } from 'client-node-1';
import { kubernetesCluster, placeWorkload } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { serve } from './serve.js';
import { certificates } from './tls.js';

const login = { username: 'ci', password: 'right-password' };
const registry = await startTestRegistry({ auth: login, images: { 'web:1': ['linux/arm64'] } });
after(() => registry.close());

const TOKEN = 'a-token-for-the-cluster';
const pki = await certificates();
const pod = { containers: [{ name: 'web', image: `${registry.host}/web:1` }] };
const labels = { 'kubernetes.io/os': 'linux', 'kubernetes.io/arch': 'arm64' };
const DOCUMENTS: Record<string, object> = {
  '/root/api/v1/nodes?limit=500': { items: [{ metadata: { name: 'arm', labels } }] },
  '/root/api/v1/namespaces/shop/serviceaccounts/default': {
    metadata: { name: 'default' },
    imagePullSecrets: [{ name: 'login' }],
  },
  '/root/api/v1/namespaces/shop/secrets/login': {
    metadata: { name: 'login' },
    type: 'kubernetes.io/dockerconfigjson',
    data: { '.dockerconfigjson': btoa(JSON.stringify({ auths: { [registry.host]: login } })) },
  },
};
const plugin = (script: string) => ({ exec: { command: process.execPath, args: ['-e', script] } });

for (const [version, KubeConfig] of [
  [1, KubeConfig1],
  [2, KubeConfig2],
] as const) {
  async function place(t: TestContext, user: object, trust: object = { caData: btoa(pki.ca) }) {
    const port = await serve(
      t,
      ({ url = '', headers }) =>
        headers.authorization === `Bearer ${TOKEN}` ? [DOCUMENTS[url] ? 200 : 404, DOCUMENTS[url]] : [401, {}],
      pki.server,
    );
    const config = new KubeConfig();
    config.loadFromOptions({
      clusters: [{ name: 'lab', server: `https://127.0.0.1:${port}/root`, skipTLSVerify: false, ...trust }],
      users: [{ name: 'lab', ...user }],
      contexts: [{ name: 'lab', cluster: 'lab', user: 'lab', namespace: 'shop' }],
      currentContext: 'lab',
    });
    return placeWorkload(pod, { cluster: kubernetesCluster(config) });
  }

  test(`client-node ${version} gives the CA, the namespace, and a token of its own or from a plugin`, async (t) => {
    for (const user of [{ token: TOKEN }, plugin(`console.log('{"status":{"token":"${TOKEN}"}}')`)]) {
      const { platforms, warnings } = await place(t, user);
      assert.deepEqual([platforms, warnings], [[{ os: 'linux', architecture: 'arm64' }], []]);
    }
  });

  test(`client-node ${version} fails clearly with no CA, a wrong token or a broken plugin`, async (t) => {
    await assert.rejects(place(t, { token: TOKEN }, {}), { code: 'TLS' });
    await assert.rejects(place(t, { token: 'stale' }), { code: 'DENIED', message: /refused our login/ });
    const error = await place(t, plugin(`console.error('${TOKEN}'); process.exit(1)`)).catch((thrown) => thrown);
    assert.equal(error.code, 'CREDENTIALS');
    assert.ok(!inspect(error).includes(TOKEN));
  });
}
