import type { FieldPath } from '../errors.js';
import { isList } from '../util/data.js';

/** One place where a spec names an image. */
export interface ImageUse {
  image: string;
  /** The field that holds it. */
  path: FieldPath;
  /** The tag that the spec's own record keeps for a `'digest-only'` pin. */
  recordedTag?: string | undefined;
  /** What uses the image, for messages: `container "web"`. */
  usedBy?: string;
  /** It is mounted, not run, so only an index restricts where it can be pulled. */
  mounted?: boolean;
  /** It runs on the host's own Windows, so only an index restricts the build. */
  hostProcess?: boolean;
  /** Its operator reads the version from the tag, so a pin must keep that. */
  needsTag?: boolean | undefined;
  /** The spec chooses a runtime, which may be one that runs Wasm. */
  hasRuntime?: boolean;
  /** The field of the image's config that the spec sets itself. An own `Entrypoint` drops the image's `Cmd` too. */
  replaces?: 'Entrypoint' | 'Cmd' | undefined;
}

/** Which field of the image's config a spec with this command and these arguments replaces. */
export function replacedField(command: unknown, args: unknown): ImageUse['replaces'] {
  if (isList(command) && command.length > 0) return 'Entrypoint';
  return isList(args) && args.length > 0 ? 'Cmd' : undefined;
}
