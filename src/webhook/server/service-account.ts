import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { Agent, get } from 'node:https';
import { isIPv6 } from 'node:net';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { PlacementError, systemCode } from '../../errors.js';
import { isDnsName } from '../../schedulers/kubernetes/selector.js';
import { PULL_SECRET_FILES, type PullSecretLike } from '../../sources/credentials/pull-secrets.js';
import { type Environment, type Fields, isFields, textIn } from '../../util/data.js';
import { parseJson, printable } from '../../util/text.js';
import type { AdmissionOptions } from '../options.js';
import type { Log } from './log.js';
import { readLimited } from './routes.js';

export interface ServiceAccountOptions {
  /** The folder with `token` and `ca.crt`. */
  directory: string;
  env: Environment;
  log: Log;
}

/** A Secret, none if there is no pull secret of that name, or why it could not be read. */
type Reading = { secret?: PullSecretLike; problem?: string };

const KEEP_MS = 10_000;
const TIMEOUT_MS = 5000;
const MAX_SECRETS_A_POD = 32;
/** A Secret holds at most 1 MiB, which it gives in base64. An annotation may repeat some of that. */
const MAX_SECRET_BYTES = 4 * 2 ** 20;

/** Reads pull secrets from the API server, with the webhook's own service account. */
export async function serviceAccountSecrets({
  directory,
  env,
  log,
}: ServiceAccountOptions): Promise<NonNullable<AdmissionOptions['pullSecrets']>> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = env;
  if (!host)
    throw new PlacementError(
      'CREDENTIALS',
      'KUBERNETES_SERVICE_HOST is not set, so pull secrets cannot be read. Run this in a pod.',
    );
  const origin = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const agent = new Agent({ keepAlive: true, maxSockets: 16 });
  // The kubelet rotates both files, so they are read for each request.
  const readAccount = (): Promise<string[]> =>
    Promise.all(['token', 'ca.crt'].map(async (name) => (await readFile(join(directory, name), 'utf8')).trim()));
  await readAccount().catch((error: unknown) => {
    throw new PlacementError(
      'CREDENTIALS',
      `The token and ca.crt in ${printable(directory, 1000)} cannot be read (${systemCode(error)}). Mount the service account.`,
    );
  });

  async function request(path: string): Promise<Reading> {
    const [token, ca] = await readAccount();
    const options = {
      agent,
      ca,
      headers: { authorization: `Bearer ${token}` },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    };
    const sent = get(`${origin}/api/v1/namespaces/${path}`, options);
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    sent.on('error', () => undefined);
    const body = await readLimited(response, MAX_SECRET_BYTES);
    if (response.statusCode === 404) return {};
    const secret = response.statusCode === 200 && body ? parseJson(body) : undefined;
    return isFields(secret) ? loginsOf(secret) : { problem: `HTTP ${response.statusCode}` };
  }

  const known = new LRUCache<string, Reading>({
    max: 10_000,
    maxSize: 16 * 2 ** 20,
    sizeCalculation: (reading, path) => path.length + JSON.stringify(reading).length,
    ttl: KEEP_MS,
    ignoreFetchAbort: true,
    async fetchMethod(path) {
      const reading = await request(path).catch((error: unknown): Reading => ({
        problem: systemCode(error) ?? 'no answer',
      }));
      if (reading.problem) log({ event: 'secret not read', secret: path, error: reading.problem });
      return reading;
    },
  });

  return async (namespace, names) => {
    // Any other text names no Secret, and must not change the path of our request.
    const valid = isDnsName(namespace) ? names.filter(isDnsName).slice(0, MAX_SECRETS_A_POD) : [];
    const readings = await Promise.all(valid.map((name) => known.fetch(`${namespace}/secrets/${name}`)));
    const secrets = readings.flatMap((reading) => reading?.secret ?? []);
    if (secrets.length === 0 && readings.some((reading) => reading?.problem))
      throw new Error('The pull secrets could not be read');
    return secrets;
  };
}

/** A pod may name any Secret. Of one that is no pull secret, nothing is kept. */
function loginsOf(secret: Fields): Reading {
  const type = textIn(secret, ['type']);
  const { name } = PULL_SECRET_FILES.find((file) => file.type === type) ?? {};
  return name ? { secret: { type, data: { [name]: textIn(secret, ['data', name]) ?? '' } } } : {};
}
