import { placeWorkload, pullSecretCredentials, RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const login = { username: 'deploy', password: 'example-password' };
const server = await startTestRegistry({ auth: login });

// A pull secret as the API server returns it.
const config = JSON.stringify({ auths: { [server.host]: login } });
const secret = {
  metadata: { name: 'registry-login' },
  type: 'kubernetes.io/dockerconfigjson',
  data: { '.dockerconfigjson': Buffer.from(config).toString('base64') },
};

const deployment = {
  apiVersion: 'apps/v1',
  kind: 'Deployment',
  metadata: { name: 'web' },
  spec: {
    selector: { matchLabels: { app: 'web' } },
    template: {
      metadata: { labels: { app: 'web' } },
      spec: {
        imagePullSecrets: [{ name: secret.metadata.name }],
        initContainers: [{ name: 'migrate', image: `${server.host}/sample/tool:1` }],
        containers: [{ name: 'web', image: `${server.host}/sample/web:1` }],
      },
    },
  },
};

const registry = new RegistryClient({ credentials: pullSecretCredentials([secret]) });
const placed = await placeWorkload(deployment, { sources: [registry] });

// The web image has three platforms, but the init container has only linux/amd64.
console.log(JSON.stringify(placed.spec.spec.template.spec, null, 2));
await server.close();
