import { X509Certificate } from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { createSecureContext, type SecureContext } from 'node:tls';
import { PlacementError, systemCode } from '../errors.js';
import { decodeText, splitBom } from '../text.js';
import type { Environment } from './proxy.js';

/** How to reach one host. Certificates and keys are PEM. */
export interface HostSettings {
  plainHttp?: boolean | undefined;
  insecure?: boolean | undefined;
  ca?: readonly string[] | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  /** Another name under which certs.d may list the host. */
  alias?: string | undefined;
}

type Material = Pick<HostSettings, 'ca' | 'cert' | 'key'>;

/** The certificates in a PEM or DER file, as PEM. Empty if there are none, or one is damaged. */
export function readCertificates(input: string | Uint8Array): string[] {
  const blocks = pemText(input).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [input];
  try {
    return blocks.map((block) => new X509Certificate(block).toString());
  } catch {
    return [];
  }
}

export function pemText(input: string | Uint8Array): string {
  const { text } = typeof input === 'string' ? splitBom(input) : decodeText(input);
  return text.replace(/\r\n?/g, '\n');
}

/** A host's own authorities, and its client certificate: from the settings, else from certs.d. */
export async function materialFor(url: URL, settings: HostSettings, env: Environment): Promise<Material> {
  const names = [url.host, url.port ? undefined : `${url.host}:443`, settings.alias].filter(
    (name) => name !== undefined,
  );
  const folders = certsRoots(env).flatMap((root) => names.map((name) => join(root, folderName(name))));
  const found = [settings, ...(await Promise.all(folders.map(readFolder)))];
  const { cert, key } = found.find((material) => material.cert) ?? {};
  return { ca: found.flatMap(({ ca = [] }) => ca), cert, key };
}

/** Trusts the default authorities too. */
export async function secureContextFor(
  url: URL,
  { ca: authorities = [], cert, key }: Material,
  env: Environment,
): Promise<SecureContext> {
  let context: SecureContext;
  try {
    context = createSecureContext({ cert, key });
  } catch (error) {
    throw new PlacementError(
      'TLS',
      `the client certificate for ${url.host} cannot be used (${systemCode(error) ?? 'unreadable'}). ` +
        'Check that it and its key are PEM, unencrypted, and belong together.',
    );
  }
  if (authorities.length === 0) return context;
  // The `ca` option would replace the default store. This adds to a copy, from which Node.js 20 omits the extra file.
  const store = context.context as { addCACert(pem: string): void };
  for (const pem of [...authorities, ...(await extraAuthorities(env))]) store.addCACert(pem);
  return context;
}

function certsRoots(env: Environment): string[] {
  const config = env.XDG_CONFIG_HOME ? env.XDG_CONFIG_HOME : join(homedir(), '.config');
  const system = process.platform === 'win32' ? (env.PROGRAMDATA ?? 'C:\\ProgramData') : '/etc';
  const parents = [config, system].flatMap((parent) => [join(parent, 'docker'), join(parent, 'containers')]);
  return [join(homedir(), '.docker'), ...parents].map((parent) => join(parent, 'certs.d'));
}

function folderName(host: string): string {
  return process.platform === 'win32' ? host.replaceAll(':', '') : host;
}

/** What only root may read belongs to the engine, and is passed over. */
async function readFolder(folder: string): Promise<Material> {
  const files = (await readdir(folder).catch(() => [])).sort();
  const read = (file: string): Promise<Buffer | undefined> => readFile(join(folder, file)).catch(() => undefined);
  const ca: string[] = [];
  let pair: Material | undefined;
  for (const file of files) {
    const [, stem = '', extension] = /^(.*)\.(crt|cert|key)$/.exec(file) ?? [];
    if (extension === 'crt') {
      const bytes = await read(file);
      const certificates = bytes ? readCertificates(bytes) : undefined;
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

async function extraAuthorities({ NODE_EXTRA_CA_CERTS: path }: Environment): Promise<string[]> {
  return path ? [await readFile(path, 'utf8').catch(() => '')].filter(Boolean) : [];
}
