import { hasCode, isRecoverable, moreImportant, PlacementError } from '../../errors.js';
import { Deadline, type Signal } from '../../util/abort.js';
import type { EndpointConfig } from '../config/route.js';
import type { UsedAccess } from './cache.js';
import type { RegistryHost } from './host.js';
import type { Login, LoginFinder, Logins } from './logins.js';
import { AuthSession, type LoginGuard, type TokenCache } from './tokens.js';

/** A place to ask for a repository, with the logins for it. */
export interface Endpoint extends Logins, Omit<EndpointConfig, 'host'> {
  host: RegistryHost;
}

export interface EndpointResult<T> {
  value: T;
  access: UsedAccess;
}

/** What one look-up has to work with. */
export interface LookupState {
  /** The mirrors in order, and then the registry, unless it is left out. Never empty. */
  endpoints: readonly Endpoint[];
  readonly shared: { tokens: TokenCache };
  readonly logins: LoginFinder;
  /** What is left of `timeoutMs`. */
  remainingMs: number;
  readonly askedAt: number;
  readonly signal: Signal;
}

/** One try of a look-up: at one endpoint, with one login or none. */
export interface Attempt {
  endpoint: Endpoint;
  session: AuthSession;
  deadline: Deadline;
  /** Whether another endpoint comes after this one. */
  hasAlternative: boolean;
}

/** Tries each endpoint, and at each every login and then none, until one works. `hint` is what worked last time. */
export async function tryEndpoints<T>(
  state: LookupState,
  hint: UsedAccess | undefined,
  work: (attempt: Attempt) => Promise<T>,
): Promise<EndpointResult<T>> {
  const { endpoints, signal } = state;
  const failing = endpoints.filter(({ isMirror, host }) => isMirror && host.queue.failing);
  const healthy = endpoints.filter((endpoint) => !failing.includes(endpoint));
  const failures = new Map<Endpoint, PlacementError>();
  for (const [turn, endpoint] of [...healthy, ...failing].entries()) {
    if (endpoint.failure) throw endpoint.failure;
    const position = endpoints.indexOf(endpoint);
    const hasAlternative = turn < endpoints.length - 1;
    const preferred = hint?.endpoint === position ? hint.login : -1;
    // Each endpoint that is left gets an equal share of the time that is left.
    const deadline = new Deadline(Math.max(state.remainingMs / (endpoints.length - turn), 1), state.askedAt);
    try {
      const { value, login } = await deadline.run(endpoint.host.timedOut, signal, () =>
        tryLogins(endpoint, preferred, state, (session) => work({ endpoint, session, deadline, hasAlternative })),
      );
      return { value, access: { endpoint: position, login } };
    } catch (error) {
      if (signal.aborted || !(error instanceof PlacementError) || !isRecoverable(error)) throw error;
      failures.set(endpoint, error);
    } finally {
      // When one child of an index fails, the requests for the others are still open.
      deadline.abort(null);
      state.remainingMs -= deadline.limitMs - deadline.remainingMs;
    }
  }
  throw summarize(failures);
}

async function tryLogins<T>(
  endpoint: Endpoint,
  preferred: number,
  { shared: { tokens }, logins: finder }: LookupState,
  work: (session: AuthSession) => Promise<T>,
): Promise<{ value: T; login: number }> {
  const { host, repository, apiPath, logins, problem } = endpoint;
  const sessionFor = (login?: Login): AuthSession =>
    new AuthSession(tokens, host.id + apiPath, repository, login, finder);
  const order = [...logins.keys()].sort((a, b) => Number(b === preferred) - Number(a === preferred));
  const anonymously = async (): Promise<{ value: T; login: number }> => ({
    value: await work(sessionFor()),
    login: -1,
  });
  // Sending a wrong password again for each public image would get the account locked.
  const guardOf = (login: Login): LoginGuard => tokens.guardOf(host.server.url, login);
  if (logins.length > 0 && logins.every((login) => guardOf(login).isRefusedForPublic)) {
    try {
      return await anonymously();
    } catch (error) {
      if (!isWithheld(error)) throw error;
    }
  }
  let failure: PlacementError | undefined;
  for (const login of order) {
    const session = sessionFor(logins[login]);
    try {
      const value = await work(session);
      if (session.login) guardOf(session.login).isRefusedForPublic = false;
      return { value, login };
    } catch (error) {
      // Some registries tell a login that may not read a repository that it does not exist.
      if (hasCode(error, 'NOT_FOUND') && session.authorized) failure = error;
      else if (hasCode(error, 'DENIED')) failure ??= error;
      else throw error;
    }
  }
  try {
    const outcome = await anonymously();
    if (failure?.code === 'DENIED') for (const login of logins) guardOf(login).isRefusedForPublic = true;
    return outcome;
  } catch (error) {
    if (failure?.code === 'NOT_FOUND' && error instanceof PlacementError && isRecoverable(error)) throw failure;
    if (problem && hasCode(error, 'DENIED')) {
      throw new PlacementError(
        'CREDENTIALS',
        `${host.name} needs a login, which could not be read. ${problem.message}`,
        { cause: problem },
      );
    }
    throw failure && isWithheld(error) ? failure : error;
  }
}

function isWithheld(error: unknown): boolean {
  return hasCode(error, 'DENIED') || hasCode(error, 'NOT_FOUND');
}

/** Reports the registry's own error, or the most important one if only mirrors were asked. Lists how each mirror failed. */
function summarize(failures: ReadonlyMap<Endpoint, PlacementError>): PlacementError {
  const all = [...failures];
  const own = all.find(([{ isMirror }]) => !isMirror)?.[1];
  const mirrors = all.filter(([{ isMirror }]) => isMirror).map(([{ host }, { code }]) => `${host.name} (${code})`);
  const { code, message, image, cause } = own ?? [...failures.values()].reduce(moreImportant);
  if (own && mirrors.length === 0) return own;
  const tried = `${own ? 'Mirrors tried' : 'The registry itself is not asked. Mirrors tried'}: ${mirrors.join(', ')}.`;
  return new PlacementError(code, `${message} ${tried}`, { image, cause });
}
