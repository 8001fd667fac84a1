import { isOutage } from '../../errors.js';
import type { UsedAccess } from './cache-entry.js';
import type { Login } from './logins.js';
import type { Lookup } from './lookup.js';

const TRUSTED_FOR_MS = 10_000;

/**
 * The login that the image's registry accepts, or `'anonymous'` if the image needs none. If that cannot be learnt, the
 * first login on file.
 */
export async function workingLogin(lookup: Lookup): Promise<Login | 'anonymous' | undefined> {
  // The nodes already have the logins of their own configuration, and a tenant must not learn them.
  const isOwn = (login: Login | undefined): boolean => login?.source !== 'registry configuration';
  const onFile = (await lookup.registryLogins()).find(isOwn);
  if (onFile && !lookup.registry) return onFile;
  const access = await workingAccess(lookup);
  const { registry } = lookup;
  const login = access && lookup.endpointOf(access) === registry ? registry?.logins[access.login] : registry?.logins[0];
  if (login) return isOwn(login) ? login : undefined;
  // A mirror may need a login although the image is public, so the registry itself is asked.
  const usedMirrorLogin = access && access.login >= 0 && registry;
  const ofRegistry = usedMirrorLogin ? await workingAccess(lookup.forkAt(registry)) : access;
  return ofRegistry?.login === -1 ? 'anonymous' : undefined;
}

async function workingAccess(lookup: Lookup): Promise<UsedAccess | undefined> {
  const known = await lookup.cache.entry(lookup.name);
  // A known digest is never asked for again, though its login may have been revoked since.
  const isRecent = known && known.checkedAt >= Math.max(lookup.shared.createdAt, Date.now() - TRUSTED_FOR_MS);
  // After a look-up that has just timed out, the caller should not have to wait a second time.
  if (isRecent || lookup.endpoints.at(-1)?.host.queue.failing) return known?.access;
  const { name } = lookup;
  try {
    const { value: usedOther, access } = await lookup.run(known?.access, async (repository) => {
      if (!(await repository.claimedDigest(name))) await repository.getTag(name);
      return repository.attempt.session.usedRedirectLogin;
    });
    // If another registry's login was needed, the image is not public.
    return usedOther && access.login < 0 ? undefined : access;
  } catch (error) {
    return isOutage(error) ? known?.access : undefined;
  }
}
