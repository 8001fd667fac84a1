import { PlacementError } from '../../errors.js';
import type { VerifySettings } from '../../image/verify-option.js';

/** Real layers unpack to between two and ten times their size. */
const MAX_EXPANSION = 20;
/** For the names in one entry's layers, which are kept until its verdict. It allows about 300,000 files. */
const MAX_LISTING_MEMORY = 48 * 2 ** 20;
const BYTES_A_NAME = 96;
const REPORT_EVERY_BYTES = 2 ** 20;

/** Counts what is read for one image, and ends the check at a limit. */
export class Budget {
  #read = 0;
  #unpacked = 0;
  #listed = 0;
  #platform = '';

  constructor(
    private readonly image: string,
    private readonly settings: VerifySettings,
  ) {}

  beginEntry(platform: string): void {
    this.#platform = platform;
    this.#listed = 0;
    this.#unpacked = Math.min(this.#unpacked, MAX_EXPANSION * this.#read);
    this.read(0);
  }

  read(bytes: number): void {
    const { maxBytes, onProgress } = this.settings;
    const isDue = bytes === 0 || (this.#read % REPORT_EVERY_BYTES) + bytes >= REPORT_EVERY_BYTES;
    this.#read += bytes;
    if (this.#read > maxBytes) {
      throw overBudget(
        `it takes more than ${maxBytes} bytes of layers. Raise \`verify.maxBytes\`, or check fewer platforms`,
      );
    }
    if (isDue) onProgress?.({ image: this.image, platform: this.#platform, bytes: this.#read });
  }

  unpacked(bytes: number): void {
    this.#unpacked += bytes;
    if (this.#unpacked > this.settings.maxBytes + MAX_EXPANSION * this.#read) {
      throw overBudget(
        `its layers unpack to more than ${MAX_EXPANSION} times their size. If that is right, raise \`verify.maxBytes\``,
      );
    }
  }

  /** `text` is the length of the paths that are kept with these names. */
  listed(names: number, text: number): void {
    this.#listed += names * BYTES_A_NAME + text;
    if (this.#listed > MAX_LISTING_MEMORY) throw overBudget('its layers have too many files to list');
  }
}

function overBudget(reason: string): PlacementError {
  return new PlacementError('TOO_LARGE', `${reason}.`);
}
