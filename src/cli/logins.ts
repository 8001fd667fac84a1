import { isPullSecret } from '../files/pull-secrets.js';
import { objectsIn } from '../schedulers/list.js';
import { dockerCredentials } from '../sources/credentials/docker.js';
import type { CredentialProvider } from '../sources/credentials/provider.js';
import { pullSecretCredentials, type PullSecretLike } from '../sources/credentials/pull-secrets.js';
import { fieldOf, isFields } from '../util/data.js';
import type { Configured } from './config/config.js';
import { readInput } from './input.js';
import { CommandError } from './terminal.js';

/** The logins of `--pull-secret`, then those of the configuration, then Docker's own. */
export async function loginsFrom(
  { pullSecret, configured }: Configured<{ pullSecret?: string[] }>,
  signal: AbortSignal,
): Promise<CredentialProvider[]> {
  const providers: CredentialProvider[] = [];
  for (const each of [...(pullSecret ?? []), ...(configured.credentials ?? [])]) {
    providers.push(typeof each === 'string' ? await readPullSecrets(each, signal) : each);
  }
  return [...providers, dockerCredentials()];
}

/** Reads Kubernetes Secrets, or a bare `{"auths": …}`, which is how OpenShift hands out its pull secret. */
async function readPullSecrets(path: string, signal: AbortSignal): Promise<CredentialProvider> {
  const { bytes, filename } = await readInput(path, signal);
  const { readValues } = await import('../files/cluster-file.js');
  const secrets = (await readValues(bytes, { filename, signal, hasLogins: true }))
    .flatMap(objectsIn)
    .flatMap((object): PullSecretLike[] => {
      if (isPullSecret(object)) return [object];
      const stringData = { '.dockerconfigjson': JSON.stringify(object) };
      return isFields(fieldOf(object, 'auths')) ? [{ metadata: { name: filename }, stringData }] : [];
    });
  if (secrets.length > 0) return pullSecretCredentials(secrets);
  throw new CommandError(`${filename} has no Secret of the type kubernetes.io/dockerconfigjson, and no "auths".`, 2);
}
