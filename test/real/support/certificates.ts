import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run, scratchDirectory } from './processes.js';

export interface Certificate {
  certFile: string;
  keyFile: string;
  cert: string;
  key: string;
}

/** A certificate authority, or with `issuer` a certificate for a server at `address` or with `names`, or for a client. */
export async function createCertificate(
  name: string,
  { issuer, address, names }: { issuer?: Certificate; address?: string; names?: string[] } = {},
): Promise<Certificate> {
  const directory = scratchDirectory('certificate');
  const certFile = join(directory, 'cert.pem');
  const keyFile = join(directory, 'key.pem');
  await run('openssl', [
    ...['req', '-x509', '-nodes', '-days', '2', '-subj', `/CN=${name}`, '-out', certFile, '-keyout', keyFile],
    ...['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256'],
    ...(issuer ? ['-CA', issuer.certFile, '-CAkey', issuer.keyFile, '-addext', 'basicConstraints=CA:FALSE'] : []),
    ...(address ? ['-addext', `subjectAltName=IP:${address}`] : []),
    ...(names ? ['-addext', `subjectAltName=${names.map((one) => `DNS:${one}`).join()}`] : []),
  ]);
  return { certFile, keyFile, cert: await readFile(certFile, 'utf8'), key: await readFile(keyFile, 'utf8') };
}
