import { PlacementError } from '../../errors.js';
import { type Fields, isFields, uniqueBy } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import type { Credential } from './provider.js';

/** The parts of a `config.json`, an `auth.json` or a pull secret that concern logins. */
export interface LoginConfig {
  /** What to call it in a message. */
  origin: string;
  /** An entry is checked only when it is used, so a broken one spoils no other registry's login. */
  auths: [string, unknown][];
  credHelpers: [string, unknown][];
  credsStore: string;
}

/** A `legacy` document (`.dockercfg`) is the bare `auths` map. */
export function parseConfig(text: string, origin: string, legacy = false): LoginConfig {
  const parsed = text.trim() === '' ? {} : parseJson(text);
  if (!isFields(parsed))
    throw brokenConfig(origin, 'it is not a JSON object (comments and trailing commas are not JSON)');
  const document = legacy && !isFields(parsed.auths) ? { auths: parsed } : parsed;

  const entries = (name: string): [string, unknown][] => {
    const value = field(document, name) ?? {};
    if (!isFields(value)) throw brokenConfig(origin, `"${name}" is not an object`);
    return Object.entries(value);
  };
  return {
    origin,
    auths: entries('auths'),
    credHelpers: entries('credHelpers'),
    credsStore: textField(document, 'credsStore', origin),
  };
}

/** The logins in one entry of `auths`, in the order in which Docker prefers them. `{}` holds none. */
export function readEntry(entry: unknown, origin: string, registry: string): Credential[] {
  if (entry === null) return [];
  if (!isFields(entry)) throw brokenConfig(origin, `the entry for ${registry} is not an object`);
  const text = (name: string): string => textField(entry, name, origin);
  let [username, password] = [text('username'), text('password')];
  if (text('auth')) {
    const pair = Buffer.from(text('auth'), 'base64').toString();
    const colon = pair.indexOf(':');
    if (colon < 1) throw brokenConfig(origin, `"auth" for ${registry} is not user:password in base64`);
    [username, password] = [pair.slice(0, colon), pair.slice(colon + 1).replace(/^\0+|(?<!\0)\0+$/g, '')];
  }
  const [registryToken, identityToken] = [text('registrytoken'), text('identitytoken')];
  // Beside a token, the user name is a placeholder with no password.
  const hasPassword = username && (password || !(registryToken || identityToken));
  if (hasPassword && !text('auth') && field(entry, 'password') === null)
    throw brokenConfig(origin, `the password for ${registry} has no value. In YAML, put it in quotes`);
  return [
    ...(registryToken ? [{ registryToken }] : []),
    ...(identityToken ? [{ identityToken }] : []),
    ...(hasPassword ? [{ username, password }] : []),
  ];
}

export function textField(document: Fields, name: string, origin: string): string {
  const value = field(document, name) ?? '';
  if (typeof value !== 'string') throw brokenConfig(origin, `"${name}" is not a string`);
  return value;
}

/** The Go programs that own these formats ignore the case of field names. */
function field(document: Fields, name: string): unknown {
  const lower = name.toLowerCase();
  return document[name] ?? Object.entries(document).find(([key]) => key.toLowerCase() === lower)?.[1];
}

/** The error has no text from the document and no cause, since either may hold a secret. */
export function brokenConfig(origin: string, problem: string): PlacementError {
  return new PlacementError(
    'CREDENTIALS',
    `Cannot use the logins in ${origin}: ${problem}. Repair it, or log in again.`,
  );
}

/** Gathers logins from several places. A broken place is reported only if no other has a login. */
export class LoginCollector {
  readonly #logins: Credential[] = [];
  #failure: PlacementError | undefined;

  get isEmpty(): boolean {
    return this.#logins.length === 0;
  }

  add(read: () => Credential[]): void {
    try {
      this.#logins.push(...read());
    } catch (error) {
      this.fail(error);
    }
  }

  fail(error: unknown): void {
    if (!(error instanceof PlacementError) || error.code !== 'CREDENTIALS') throw error;
    this.#failure ??= error;
  }

  /** Repeats are left out, since each refused attempt counts towards locking the account. */
  logins(): Credential[] {
    if (this.isEmpty && this.#failure) throw this.#failure;
    return uniqueBy(this.#logins, (login) => JSON.stringify(login)).map((login) => ({ ...login }));
  }
}
