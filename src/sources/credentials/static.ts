import { invalidOption } from '../../errors.js';
import { isRegistryHost } from '../../image/reference.js';
import { isFields, isIterable } from '../../util/data.js';
import { readOption, satisfying } from '../../util/options.js';
import { entriesFor, parseKey } from './keys.js';
import { type Credential, type CredentialProvider, isOptionalText, readCredential, withSource } from './provider.js';

const LOGIN_FIELDS = ['username', 'password', 'identityToken', 'registryToken'];
const loginsSchema = satisfying((value) => isFields(value) && !isIterable(value), 'a plain object of logins by host');

/**
 * Logins that you already hold, by `host[:port]`. A key such as `ghcr.io/team` covers only the repositories under it.
 * @throws {@link PlacementError} `INVALID_OPTION`, for a bad key or a login that is incomplete or has an unknown field.
 * @group Registries and logins
 */
export function staticCredentials(logins: Readonly<Record<string, Credential>>): CredentialProvider {
  readOption(loginsSchema, logins, 'logins');
  const entries = Object.entries(logins).map(([key, login], at): [string, Credential] => {
    const { host } = parseKey(key);
    // A bad key is not shown: it may be a URL with a password in it.
    if (!isRegistryHost(host)) throw invalidOption(`Key ${at + 1} of staticCredentials is not a host[:port].`);
    const credential = readCredential(login);
    if (credential && hasOnlyLoginFields(login)) return [key, credential];
    throw invalidOption(
      `The login for ${host} needs \`username\` and \`password\`, or \`identityToken\`, or a one-word \`registryToken\`, as strings, and no other field.`,
    );
  });
  return withSource('static', ({ registry, repository }) =>
    entriesFor(entries, registry, repository).map(([, login]) => ({ ...login })),
  );
}

function hasOnlyLoginFields(login: Credential): boolean {
  return Object.entries(login).every(([name, value]) => LOGIN_FIELDS.includes(name) && isOptionalText(value));
}
