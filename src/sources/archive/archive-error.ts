import { isError, PlacementError, systemCode } from '../../errors.js';
import { printable } from '../../util/text.js';
import { ArchiveFault, TRUNCATED } from './tar/fault.js';

const SYSTEM_PROBLEMS = new Map([
  ['ENOENT', 'there is no such file or folder. Check the path'],
  ['EACCES', 'permission is denied. Check its owner and mode'],
  ['Z_BUF_ERROR', TRUNCATED],
  ['Z_DATA_ERROR', 'its gzip data is damaged. Copy or save it again'],
]);

/** `action` is what failed, such as `read the archive /srv/images.tar`. */
export function archiveError(error: unknown, action: string, image?: string): PlacementError {
  if (error instanceof PlacementError) return error;
  if (error instanceof ArchiveFault) {
    return new PlacementError(error.code, `Cannot ${action}: ${error.message}.`, { image });
  }
  const problem =
    SYSTEM_PROBLEMS.get(systemCode(error) ?? '') ?? printable(isError(error) ? error.message : String(error));
  return new PlacementError('INVALID_ARCHIVE', `Cannot ${action}: ${problem}.`, { image, cause: error });
}

/** The archive does not list the image. Any other `NOT_FOUND` means that it is listed, but incomplete or ambiguous. */
export class NotListed extends PlacementError {}
