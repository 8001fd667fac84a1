import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { PlacementError, systemCode } from '../../errors.js';
import { sleep } from '../../util/abort.js';
import { sameValue } from '../../util/data.js';
import { readCertificates, readPrivateKey } from '../../util/pem.js';
import { printable } from '../../util/text.js';

export interface CertificateFiles {
  cert: string;
  key: string;
  /** The authority that must have signed the API server's client certificate. */
  clientCa: string | undefined;
}

export interface ServerCertificates {
  cert: string;
  key: string;
  ca?: string[];
}

const CHECK_EVERY_MS = 1000;

/** Reads the files, and checks that they can be used together. */
export async function readServerCertificates(files: CertificateFiles): Promise<ServerCertificates> {
  const certificatesIn = async (path: string): Promise<string[]> =>
    some(readCertificates(await bytesOf(path)), path, 'valid certificate');
  const certificates = {
    cert: (await certificatesIn(files.cert)).join(''),
    key: some(readPrivateKey(await bytesOf(files.key)), files.key, 'PEM private key'),
    ...(files.clientCa !== undefined && { ca: await certificatesIn(files.clientCa) }),
  };
  try {
    createSecureContext(certificates);
  } catch (error) {
    const names = `${printable(files.cert, 1000)} and ${printable(files.key, 1000)}`;
    throw new PlacementError(
      'TLS',
      `${names} cannot be used (${systemCode(error)}). Check that they belong together, and that the key is not encrypted.`,
    );
  }
  return certificates;
}

async function bytesOf(path: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (error) {
    throw new PlacementError('TLS', `${printable(path, 1000)} cannot be read (${systemCode(error)}).`);
  }
}

function some<T extends string | string[]>(found: T, path: string, thing: string): T {
  if (found.length === 0) throw new PlacementError('TLS', `${printable(path, 1000)} holds no ${thing}.`);
  return found;
}

/**
 * Calls `onChange` with each new set of certificates, or once with why the files cannot be used. It polls, because
 * Kubernetes rotates a mounted Secret by swapping a link, which a watch on the file would miss.
 */
export async function followCertificates(
  files: CertificateFiles,
  first: ServerCertificates,
  onChange: (next: ServerCertificates | string) => void,
  signal: AbortSignal,
): Promise<void> {
  let last: ServerCertificates | string = first;
  while (
    await sleep(CHECK_EVERY_MS, signal).then(
      () => true,
      () => false,
    )
  ) {
    const next = await readServerCertificates(files).catch((error: unknown) => (error as Error).message);
    if (!sameValue(next, last)) onChange(next);
    last = next;
  }
}
