import type { Signal } from '../abort.js';
import { hasCode, isRecoverable, PlacementError } from '../errors.js';
import type { Host } from './host.js';
import type { Logins } from './logins.js';
import type { Budget, Limits } from './queue.js';
import { type Grants, Session } from './session.js';

/** A place to ask for a repository, with the logins for it. */
export interface Endpoint extends Logins {
  host: Host;
  repository: string;
  /** The registry that this host stands in for, if it is a mirror. */
  mirrorOf: string | undefined;
}

/** Who answered, and to whom. Positions, not names, so that it can be stored. */
export interface Access {
  /** Among the endpoints. */
  endpoint: number;
  /** Among that endpoint's logins; -1 for none. */
  login: number;
}

export interface Trip {
  /** The mirrors in order, then the registry. */
  endpoints: readonly Endpoint[];
  grants: Grants;
  budget: Budget;
  heldSince: number | undefined;
  signal: Signal;
  /** What worked last time. */
  hint: Access | undefined;
}

export type Visit<T> = (endpoint: Endpoint, session: Session, limits: Limits) => Promise<T>;

/** Tries each endpoint, and at each every login and then none, until one gives an answer. */
export async function travel<T>(trip: Trip, visit: Visit<T>): Promise<{ value: T; access: Access }> {
  const { endpoints, budget, heldSince, signal, hint } = trip;
  const failing = endpoints.filter(({ mirrorOf, host }) => mirrorOf && host.failing);
  const healthy = endpoints.filter((endpoint) => !failing.includes(endpoint));
  const failures = new Map<Endpoint, PlacementError>();
  for (const [turn, endpoint] of [...healthy, ...failing].entries()) {
    const position = endpoints.indexOf(endpoint);
    const share = 1 / (endpoints.length - turn);
    const job = { budget, share, heldSince, signal, optional: endpoint.mirrorOf !== undefined };
    const preferred = hint?.endpoint === position ? hint.login : -1;
    try {
      const { value, login } = await endpoint.host.run(job, (limits) =>
        tryLogins(endpoint, preferred, trip.grants, (session) => visit(endpoint, session, limits)),
      );
      return { value, access: { endpoint: position, login } };
    } catch (error) {
      if (signal.aborted || !(error instanceof PlacementError) || !isRecoverable(error)) throw error;
      failures.set(endpoint, error);
    }
  }
  throw summarize(failures);
}

async function tryLogins<T>(
  { host, repository, logins, problem }: Endpoint,
  preferred: number,
  grants: Grants,
  visit: (session: Session) => Promise<T>,
): Promise<{ value: T; login: number }> {
  const order = [...logins.keys()].sort((a, b) => Number(b === preferred) - Number(a === preferred));
  const anonymously = async (): Promise<{ value: T; login: number }> => ({
    value: await visit(new Session(host, repository, undefined, grants)),
    login: -1,
  });
  // Sending a dead password again for each public image would get the account locked.
  const refusalKey = `${host.name} ${logins.map(({ id }) => id).join()}`;
  if (grants.refused.has(refusalKey)) {
    try {
      return await anonymously();
    } catch (error) {
      if (!isWithheld(error)) throw error;
    }
  }
  let failure: PlacementError | undefined;
  for (const login of order) {
    const session = new Session(host, repository, logins[login], grants);
    try {
      const value = await visit(session);
      grants.refused.delete(refusalKey);
      return { value, login };
    } catch (error) {
      // Some registries tell a login that may not read a repository that it does not exist.
      if (hasCode(error, 'NOT_FOUND') && session.challenged) failure = error;
      else if (hasCode(error, 'DENIED')) failure ??= error;
      else throw error;
    }
  }
  try {
    const outcome = await anonymously();
    if (failure?.code === 'DENIED') grants.refused.set(refusalKey, true);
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

/** The registry has the last word on its own images; the mirrors get a mention. */
function summarize(failures: ReadonlyMap<Endpoint, PlacementError>): PlacementError {
  const all = [...failures];
  const own = all.find(([{ mirrorOf }]) => !mirrorOf)?.[1] as PlacementError;
  const mirrors = all.filter(([{ mirrorOf }]) => mirrorOf).map(([{ host }, { code }]) => `${host.name} (${code})`);
  if (mirrors.length === 0) return own;
  return new PlacementError(own.code, `${own.message} Mirrors tried: ${mirrors.join(', ')}.`, {
    image: own.image,
    cause: own.cause,
  });
}
