import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import type * as kubernetes from '@pulumi/kubernetes';
import * as pulumi from '@pulumi/pulumi';
import { startTestRegistry } from 'image-placement/testing';
import { placement } from './pulumi.js';

// Pulumi's engine, which would call the transform, is not on npm. So the tests call it, with real Outputs.
const registry = await startTestRegistry({ images: { 'team/web:1': ['linux/arm64'] } });
after(() => registry.close());

type Args = kubernetes.apps.v1.DeploymentArgs;

async function transform(image: pulumi.Input<string>, type = 'kubernetes:apps/v1:Deployment') {
  const props: Args = {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'web' },
    spec: { selector: {}, template: { spec: { containers: [{ name: 'web', image }] } } },
  };
  return (await placement()({ type, name: 'web', custom: true, props, opts: {} }))?.props as Args | undefined;
}

const valueOf = <T>(input: pulumi.Input<T>) =>
  new Promise<pulumi.Unwrap<T>>((resolve) => pulumi.output(input).apply(resolve));

test('the Pulumi example waits for an image that is an Output, and places it', async () => {
  const late = new Promise<string>((resolve) => setTimeout(resolve, 20, registry.host));
  const props = await transform(pulumi.interpolate`${late}/team/web:1`);
  const pod = (await valueOf(props?.spec))?.template.spec;
  assert.deepEqual(pod?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms, [
    {
      matchExpressions: [
        { key: 'kubernetes.io/os', operator: 'In', values: ['linux'] },
        { key: 'kubernetes.io/arch', operator: 'In', values: ['arm64'] },
      ],
    },
  ]);
  assert.deepEqual(props?.metadata, { name: 'web' });
});

test('a secret stays secret', async () => {
  const props = await transform(pulumi.secret(`${registry.host}/team/web:1`));
  assert.equal(await pulumi.isSecret(pulumi.output(props?.spec)), true);
  assert.ok(await valueOf(props?.spec));
});

test('a patch, and the resource of another provider, are left alone', async () => {
  assert.equal(await transform('gone', 'kubernetes:apps/v1:DeploymentPatch'), undefined);
  assert.equal(await transform('gone', 'aws:ecs/service:Service'), undefined);
});
