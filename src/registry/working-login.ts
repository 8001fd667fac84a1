import type { CacheEntry, UsedAccess } from './cache-entry.js';
import type { Login } from './logins.js';
import type { Lookup } from './lookup.js';
import type { Repository } from './repository.js';
import { resolveImage } from './resolve.js';

const TRUSTED_FOR_MS = 10_000;

/** The login that the image's registry accepts; the first on file if that cannot be learnt. */
export async function workingLogin(lookup: Lookup): Promise<Login | undefined> {
  // The nodes already have the logins of their own configuration, and a tenant must not learn them.
  const isOwn = (login: Login | undefined): boolean => login?.source !== 'registry configuration';
  const onFile = (await lookup.registryLogins()).filter(isOwn);
  if (onFile.length === 0 || !lookup.registry) return onFile[0];
  const known = await lookup.cache.entry(lookup.name);
  let access = known?.access;
  // A known digest is never asked for again, though its login may have been revoked since.
  const isRecent = known && known.checkedAt >= Math.max(lookup.shared.createdAt, Date.now() - TRUSTED_FOR_MS);
  // After a look-up that has just timed out, the caller should not have to wait a second time.
  if (!isRecent && !lookup.registry.host.queue.failing) {
    const asking = known ? confirm(lookup, known) : resolveImage(lookup).then(({ answer }) => answer.access);
    access = await asking.catch(() => access);
  }
  const { registry } = lookup;
  const login = registry.logins[access && lookup.endpointOf(access) === registry ? access.login : 0];
  return isOwn(login) ? login : undefined;
}

async function confirm(lookup: Lookup, known: CacheEntry): Promise<UsedAccess> {
  const { name } = lookup;
  const check = async (repository: Repository): Promise<unknown> =>
    (await repository.claimedDigest(name)) ?? repository.getTag(name);
  return (await lookup.run(known.access, check)).access;
}
