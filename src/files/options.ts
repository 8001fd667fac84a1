import type { RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import type { KubernetesOptions } from '../schedulers/kubernetes/settings.js';
import type { PlacementOptions, SwarmWindowsOptions } from '../schedulers/options.js';

/**
 * How to read a file.
 * @group Placing
 */
export interface FileOptions {
  /**
   * The values of variables such as `${TAG:-1}`. Pass `process.env` to see what `docker stack deploy` will see.
   * @defaultValue `{}`
   */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /**
   * What messages call the file. It is never opened.
   * @defaultValue none: messages give the line alone
   */
  filename?: string | undefined;
}

/**
 * How to place a file. Each service or workload takes the options that its scheduler can use.
 * @group Placing
 */
export interface FilePlacementOptions extends PlacementOptions, KubernetesOptions {
  /**
   * How Windows builds are matched.
   * @defaultValue `{}`
   */
  windows?: SwarmWindowsOptions | undefined;
  /**
   * What to do with the `Placement.Platforms` in service JSON that we did not write: take them as yours, or as the
   * Docker CLI's.
   * @defaultValue `'narrow'`
   */
  existingPlatforms?: 'narrow' | 'replace' | undefined;
  /**
   * The cluster's RuntimeClasses. One of the same name in the file wins, since applying the file replaces it.
   * @defaultValue `[]`
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
}
