// In a Pulumi program, an image is often an Output, whose value comes later. A transform can wait for it.
import * as pulumi from '@pulumi/pulumi';
import { type CallOptions, type KubernetesObjectLike, placeWorkload, type WorkloadOptions } from 'image-placement';

/**
 * Register it before the first resource: `pulumi.runtime.registerResourceTransform(placement({ cluster }))`.
 * It then also sees the resources of a `helm.v4.Chart`.
 */
export function placement(options: WorkloadOptions<KubernetesObjectLike> & CallOptions = {}): pulumi.ResourceTransform {
  return ({ type, name, custom, props, opts }) => {
    // A patch is not a whole object, and a component's props are no object at all.
    if (!custom || !type.startsWith('kubernetes:') || type.endsWith('Patch')) return undefined;
    const fields = ['metadata', 'spec', 'template'].filter((field) => field in props);
    if (!fields.includes('spec') && !fields.includes('template')) return undefined;

    // `apply` keeps secrets secret. In a preview it does not run while a value is unknown, and the result is unknown too.
    const placed = pulumi.output(props).apply(async (object) => {
      const { spec, warnings } = await placeWorkload(object as KubernetesObjectLike, options);
      for (const { message } of warnings) await pulumi.log.warn(`${name}: ${message}`);
      return spec as Record<string, unknown>;
    });
    // Placing never changes the metadata of a Deployment, a Job or the like. Leaving it out keeps their names known in a preview.
    const isBuiltInWorkload = /^kubernetes:(apps|batch)\//.test(type);
    const written = isBuiltInWorkload ? ['spec'] : [...new Set([...fields, 'metadata'])];
    const outputs = written.map((field) => [field, placed.apply((object) => object[field])] as const);
    return { props: { ...props, ...Object.fromEntries(outputs) }, opts };
  };
}
