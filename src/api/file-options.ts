import type { FileOptions, FilePlacementOptions } from '../files/options.js';
import type { ResolveOptions } from '../sources/resolve.js';

/**
 * Options of {@link placeFile}.
 * @group Placing
 */
export interface PlaceFileOptions extends FileOptions, FilePlacementOptions, ResolveOptions {
  /**
   * What is deployed at present. With it, a registry outage changes nothing, and a Job keeps its placement. Give live
   * objects, the last placed file, or what `kubectl get -o yaml`, `helm get manifest` or `docker service inspect`
   * prints. Each service and workload is found there by its kind, name and namespace.
   * @defaultValue none
   */
  previous?: string | Uint8Array | object | readonly (string | Uint8Array | object)[] | undefined;
}
