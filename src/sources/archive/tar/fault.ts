export const TRUNCATED = 'it is cut short. Copy or save it again';

/** What is wrong with an archive, from code that knows neither its path nor the image that was asked for. */
export class ArchiveFault extends Error {
  constructor(
    problem: string,
    readonly code: 'INVALID_ARCHIVE' | 'TOO_LARGE' = 'INVALID_ARCHIVE',
  ) {
    super(problem);
  }
}

export function overLimit(what: string, maxBytes: number, nextStep = ''): ArchiveFault {
  return new ArchiveFault(`${what} is over the limit of ${maxBytes / 2 ** 20} MiB${nextStep}`, 'TOO_LARGE');
}
