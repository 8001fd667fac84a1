import type { RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import type { KubernetesOptions } from '../schedulers/kubernetes/settings.js';
import type { PlacementOptions, SwarmWindowsOptions } from '../schedulers/options.js';

/**
 * How to read a file.
 * @group Placing
 */
export interface FileOptions {
  /**
   * The values of variables such as `${TAG:-1}`. Pass `process.env` to see what `docker stack deploy` will see, but
   * only for a file that you trust: an image's name can send any variable to a host that the file chooses.
   * @defaultValue `{}`
   */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /**
   * The name that messages use for the file. No file is opened.
   * @defaultValue none, so messages give only the line
   */
  filename?: string | undefined;
}

/**
 * How to place a file. Each service or workload takes the options that its scheduler can use.
 * @group Placing
 */
export interface FilePlacementOptions extends PlacementOptions, KubernetesOptions {
  /**
   * How Windows images are matched to the builds of your nodes.
   * @defaultValue `{}`
   */
  windows?: SwarmWindowsOptions | undefined;
  /**
   * What to do with `Placement.Platforms` in Swarm service JSON that this package did not write. `'narrow'` takes them
   * as your own limit, and narrows the result by them. `'replace'` takes them as the Docker CLI's, and replaces them.
   * @defaultValue `'narrow'`
   */
  existingPlatforms?: 'narrow' | 'replace' | undefined;
  /**
   * The cluster's RuntimeClasses. If the file has a class of the same name, that one is used, since applying the file
   * replaces the cluster's.
   * @defaultValue `[]`
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
}
