import { LRUCache } from 'lru-cache';
import { digestOf } from '../image/digest.js';
import type { CredentialProvider } from '../sources/credentials/provider.js';
import { pullSecretCredentials, type PullSecretLike } from '../sources/credentials/pull-secrets.js';
import { clientInLane, type RegistryClient } from '../sources/registry/client.js';
import type { Sources } from '../sources/resolve.js';

/** The pods that have the same logins. They share answers with each other, and with no other pod. */
export interface Tenant {
  readonly id: number;
  readonly sources: Sources;
  /** When a registry last refused one of its requests for being over a limit. */
  limitedAt: number;
  /** How long one of its answers is used without asking again. */
  readonly trustMs: number;
}

const MAX_TENANTS = 1000;
/** For the text of the secrets, which a tenant keeps in a parsed form. */
const MAX_SECRET_BYTES = 16 * 2 ** 20;

export class Tenants {
  /** For the pods with no pull secret. */
  readonly anonymous: Tenant;
  readonly #known = new LRUCache<string, Tenant>({ max: MAX_TENANTS, maxSize: MAX_SECRET_BYTES });
  #count = 0;

  constructor(private readonly base: RegistryClient | { sources: Sources }) {
    this.anonymous = this.#create([]);
  }

  withSecrets(secrets: readonly (PullSecretLike | undefined)[]): Tenant {
    // Names are dropped. Two secrets of one name may differ, and one tenant may serve several namespaces.
    const found = secrets
      .filter((secret) => secret !== undefined)
      .map(({ type, data, stringData }) => ({ type, data, stringData }));
    if (found.length === 0) return this.anonymous;
    const content = JSON.stringify(found);
    const key = digestOf(content);
    let tenant = this.#known.get(key);
    if (!tenant) {
      tenant = this.#create([pullSecretCredentials(found)]);
      this.#known.set(key, tenant, { size: content.length });
    }
    return tenant;
  }

  #create(logins: readonly CredentialProvider[]): Tenant {
    const { base } = this;
    const id = (this.#count += 1);
    if ('sources' in base) return { id, sources: base.sources, limitedAt: -Infinity, trustMs: 0 };
    const state = { limitedAt: -Infinity };
    const { client, tagTtlMs } = clientInLane(base, logins, () => (state.limitedAt = performance.now()));
    return Object.assign(state, { id, sources: [client], trustMs: tagTtlMs });
  }
}
