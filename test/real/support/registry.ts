import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Certificate } from './certificates.js';
import { acceptsConnections } from './network.js';
import { freePort, scratchDirectory, startDaemon } from './processes.js';
import { login, startTokenServer } from './token-server.js';

// bcrypt of login.password, the only kind of hash that docker-registry reads.
const passwordHash = '$2b$04$abcdefghijklmnopqrstuuWd0f3tN5k5CxnkchXe22aBSbnHg8xfu';

export interface RegistryOptions {
  address?: string;
  /** Serve the images of this registry, so that tests push once, with no login. */
  imagesOf?: Registry;
  auth?: 'htpasswd' | 'token';
  tls?: Certificate;
  /** Demand a client certificate from this authority. */
  clientAuthority?: Certificate;
  /** Be a pull-through cache of this registry. */
  mirrorOf?: Registry;
}

export interface Registry {
  /** `address:port`, as it starts an image's name. */
  host: string;
  tokenHost?: string;
  storage: string;
  /** The access log since the last start, as `GET /v2/...`. */
  requests(): string[];
  /** Runs `action` while nothing listens on the registry's port. */
  whileStopped<T>(action: () => Promise<T>): Promise<T>;
  stop(): Promise<void>;
}

/** Starts Debian's docker-registry. */
export async function startRegistry(options: RegistryOptions = {}): Promise<Registry> {
  const { address = '127.0.0.1', imagesOf, auth, tls, clientAuthority, mirrorOf } = options;
  const directory = scratchDirectory('registry');
  const port = await freePort();
  const host = `${address}:${String(port)}`;
  const storage = imagesOf?.storage ?? join(directory, 'storage');

  const passwordFile = join(directory, 'htpasswd');
  await writeFile(passwordFile, `${login.username}:${passwordHash}\n`);
  const tokens = auth === 'token' && tls ? await startTokenServer(address, tls) : undefined;
  const clientcas = clientAuthority && [clientAuthority.certFile];
  const configFile = join(directory, 'config.json');
  const config = {
    version: '0.1',
    log: { level: 'error' },
    storage: { filesystem: { rootdirectory: storage } },
    http: { addr: host, tls: tls && { certificate: tls.certFile, key: tls.keyFile, clientcas } },
    auth: auth && (tokens ? { token: tokens.settings } : { htpasswd: { realm: 'lab', path: passwordFile } }),
    proxy: mirrorOf && { remoteurl: `http://${mirrorOf.host}` },
  };
  await writeFile(configFile, JSON.stringify(config));

  const start = () => startDaemon('docker-registry', ['serve', configFile], () => acceptsConnections(address, port));
  let daemon = await start();
  return {
    host,
    tokenHost: tokens && new URL(tokens.settings.realm).host,
    storage,
    requests: () => daemon.output().match(/(?<=\] ")[A-Z]+ \S+/g) ?? [],
    async whileStopped(action) {
      await daemon.stop();
      try {
        return await action();
      } finally {
        daemon = await start();
      }
    },
    async stop() {
      tokens?.stop();
      await daemon.stop();
    },
  };
}
