import { placeFile } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const registry = await startTestRegistry();

const stack = `services:
  tool:
    image: \${REGISTRY}/sample/tool:1 # built for amd64 only
    deploy:
      replicas: 2
`;

try {
  const { text, warnings } = await placeFile(stack, { filename: 'stack.yml', env: { REGISTRY: registry.host } });
  for (const { message } of warnings) console.warn(message);
  console.log(text); // ready for `docker stack deploy -c -`
} finally {
  await registry.close();
}
