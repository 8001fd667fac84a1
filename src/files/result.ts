import type { Warning } from '../errors.js';
import type { Placed } from '../schedulers/result.js';

/**
 * How one service or workload of a file was placed. Its `spec` has variables expanded; for a stack file it is a
 * `ServiceSpec` with the fields that bear on placement. The node checks take it as they take any result.
 * @group Placing
 */
export interface FileResult extends Placed<object> {
  /** `service` for Swarm; otherwise the Kubernetes kind, such as `Deployment`. */
  kind: string;
  /** Its name, if it has one. */
  name?: string;
  /** The line of the input on which it starts, from 1. */
  line: number;
}

/**
 * The result of {@link placeFile}.
 * @group Placing
 */
export interface PlacedFile {
  /** The placed file. It starts with a byte order mark if the input, as a string or UTF-8, did. */
  text: string;
  /** A result for each service and workload that has an image, in the order of the file. */
  results: FileResult[];
  /** The warnings of all results and of the file itself. Each message starts with the file and line. */
  warnings: Warning[];
  /** Whether `text` differs from the input. */
  changed: boolean;
}
