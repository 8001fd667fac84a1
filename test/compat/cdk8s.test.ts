import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { loadAllYaml } from '@kubernetes/client-node';

test('the cdk8s example synthesises a placed Deployment and an untouched Service', () => {
  const example = fileURLToPath(new URL('cdk8s.js', import.meta.url));
  const [deployment, service] = loadAllYaml(execFileSync(process.execPath, [example], { encoding: 'utf8' }));
  const { metadata, spec } = JSON.parse(JSON.stringify(deployment.spec.template));

  assert.deepEqual(spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms, [
    {
      matchExpressions: [
        { key: 'kubernetes.io/os', operator: 'In', values: ['linux'] },
        { key: 'kubernetes.io/arch', operator: 'In', values: ['amd64', 'arm64'] },
      ],
    },
  ]);
  assert.ok(metadata.annotations['image-placement/record']);
  assert.equal(JSON.stringify(service.spec), '{"ports":[{"port":80}],"selector":{"app":"web"}}');
});
