import type { Answer } from './cache.js';
import type { Login } from './logins.js';
import type { Lookup } from './lookup.js';
import type { Registries } from './registries.js';
import { nameOf, resolveImage } from './resolve.js';
import type { Access } from './route.js';

const TRUSTED_FOR_MS = 10_000;

/** The login that the image's registry accepts; the first on file if that cannot be learnt. */
export async function workingLogin(lookup: Lookup, { settings, createdAt }: Registries): Promise<Login | undefined> {
  if (lookup.registry.logins.length === 0) return undefined;
  const known = await lookup.cache.answer(nameOf(lookup));
  let access = known?.access;
  // A known digest is never asked for again, though its login may have been revoked since.
  const isRecent = known && known.checkedAt >= Math.max(createdAt, Date.now() - TRUSTED_FOR_MS);
  // After a look-up that has just timed out, the caller should not have to wait a second time.
  if (!isRecent && !lookup.registry.host.failing) {
    const asking = known ? confirm(lookup, known) : resolveImage(lookup, settings).then(({ answer }) => answer.access);
    access = await asking.catch(() => access);
  }
  const { registry } = lookup;
  return registry.logins[access && lookup.endpointOf(access) === registry ? access.login : 0];
}

async function confirm(lookup: Lookup, known: Answer): Promise<Access> {
  const name = nameOf(lookup);
  const { access } = await lookup.run(
    known.access,
    async (repository) => (await repository.claimedDigest(name)) ?? repository.getTag(name),
  );
  return access;
}
