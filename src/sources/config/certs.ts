import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PlacementError } from '../../errors.js';
import { DOCKER_HUB, HUB_API } from '../../image/reference.js';
import type { Environment } from '../../util/data.js';
import { type Certificates, pemText, readCertificates } from '../../util/pem.js';
import { certificateFolders } from './paths.js';

/** Adds what certs.d holds for a host to the certificates that were given. A given client certificate wins. */
export async function withCertsFolders(url: URL, given: Certificates, env: Environment): Promise<Certificates> {
  const names = [url.host, ...(url.port ? [] : [`${url.host}:443`]), ...(url.host === HUB_API ? [DOCKER_HUB] : [])];
  const found = [given, ...(await Promise.all(certificateFolders(env, names).map(readCertsFolder)))];
  const { cert, key } = found.find((each) => each.cert) ?? {};
  const ca = found.flatMap((each) => each.ca ?? []);
  // Once a connection has authorities of its own, Node.js 20 forgets those in NODE_EXTRA_CA_CERTS.
  const extra =
    ca.length > 0 && env.NODE_EXTRA_CA_CERTS && (await readFile(env.NODE_EXTRA_CA_CERTS, 'utf8').catch(() => ''));
  return { ca: extra ? [...ca, extra] : ca, cert, key };
}

/** Skips the files that this user may not read: an engine's keys are often for root alone. */
export async function readCertsFolder(folder: string): Promise<Certificates> {
  const files = (await readdir(folder).catch(() => [])).sort();
  const read = (file: string): Promise<Buffer | undefined> => readFile(join(folder, file)).catch(() => undefined);
  const ca: string[] = [];
  let pair: Certificates | undefined;
  for (const file of files) {
    const [, stem = '', extension] = /^(.*)\.(crt|cert|key)$/.exec(file) ?? [];
    if (extension === 'crt') {
      const bytes = await read(file);
      // Docker skips an empty file, which provisioning tools often leave.
      const certificates = bytes && pemText(bytes).trim() ? readCertificates(bytes) : undefined;
      if (certificates?.length === 0) throw badFile(folder, file, 'holds no valid certificate. Replace or remove it');
      ca.push(...(certificates ?? []));
    } else if (extension) {
      const partner = `${stem}.${extension === 'key' ? 'cert' : 'key'}`;
      if (!files.includes(partner))
        throw badFile(folder, file, `has no ${partner}. Add it; a CA's file must end in .crt`);
      const [cert, key] = await Promise.all([read(`${stem}.cert`), read(`${stem}.key`)]);
      if (cert && key) pair ??= { cert: pemText(cert), key: pemText(key) };
    }
  }
  return { ca, ...pair };
}

function badFile(folder: string, file: string, problem: string): PlacementError {
  return new PlacementError('TLS', `${join(folder, file)} ${problem}.`);
}
