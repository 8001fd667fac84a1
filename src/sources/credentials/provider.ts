import { isFields } from '../../util/data.js';

/**
 * A user name and a password or access token.
 * @group Registries and logins
 */
export interface PasswordCredential {
  /** The user name. */
  username: string;
  /** The password or personal access token. */
  password: string;
}

/**
 * An OAuth refresh token, as `az acr login` stores one.
 * @group Registries and logins
 */
export interface IdentityTokenCredential {
  /** Exchanged for an access token at the registry's token service. */
  identityToken: string;
}

/**
 * A ready-made bearer token.
 * @group Registries and logins
 */
export interface RegistryTokenCredential {
  /** Sent to the registry as it is. */
  registryToken: string;
}

/**
 * One login for a registry.
 * @group Registries and logins
 */
export type Credential = PasswordCredential | IdentityTokenCredential | RegistryTokenCredential;

/**
 * What a {@link CredentialProvider} is asked.
 * @group Registries and logins
 */
export interface CredentialRequest {
  /** The `host[:port]` about to be contacted; `docker.io` for Docker Hub. */
  registry: string;
  /** The repository on that registry, such as `library/nginx`. */
  repository: string;
  /**
   * Aborts when the answer is no longer needed.
   * @defaultValue none
   */
  signal?: AbortSignal | undefined;
  /**
   * How old a remembered answer may be. It is small after a registry has refused a login, which may have been rotated.
   * @defaultValue the provider's own choice
   */
  maxAgeMs?: number | undefined;
}

/**
 * Gives the logins to try for a repository, best first, or `[]` if it has none.
 * @group Registries and logins
 */
export type CredentialProvider = (request: CredentialRequest) => Credential[] | Promise<Credential[]>;

/** A copy of a caller's login, or `undefined` if it is none. */
export function readCredential(value: unknown): Credential | undefined {
  const { username, password, identityToken, registryToken } = isFields(value) ? value : {};
  if (typeof registryToken === 'string' && registryToken) {
    return isHeaderSafe(registryToken) ? { registryToken } : undefined;
  }
  if (typeof identityToken === 'string' && identityToken) return { identityToken };
  return typeof username === 'string' && typeof password === 'string' ? { username, password } : undefined;
}

export function isOptionalText(value: unknown): boolean {
  return value === undefined || typeof value === 'string';
}

export function isHeaderSafe(token: string): boolean {
  return /^[\x21-\x7e]+$/.test(token);
}

/** Where a login comes from, which decides the advice when it is refused. */
export type LoginSource = 'docker' | 'pull secret' | 'static' | 'provider' | 'registry configuration';

const sources = new WeakMap<CredentialProvider, LoginSource>();

export function withSource(source: LoginSource, provider: CredentialProvider): CredentialProvider {
  sources.set(provider, source);
  return provider;
}

/** A provider that the caller wrote is `'provider'`. */
export function sourceOf(provider: CredentialProvider): LoginSource {
  return sources.get(provider) ?? 'provider';
}

/** The user name that marks a password as an identity token. */
export const IDENTITY_TOKEN_USER = '<token>';
