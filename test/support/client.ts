import { type Credential, RegistryClient } from 'image-placement';
import { onTestFinished } from 'vitest';

type Options = NonNullable<ConstructorParameters<typeof RegistryClient>[0]>;

export const UNCHECKED = { verify: false } as const;

/** An anonymous client that trusts the given server, records its events, and closes when the test ends. */
export function connect(server: { host: string; hosts?: Options['hosts'] }, options: Options = {}) {
  const events: any[] = [];
  const client = new RegistryClient({
    credentials: [],
    hosts: server.hosts,
    onEvent: (event) => events.push(event),
    ...options,
  });
  onTestFinished(() => client.close());
  return {
    client,
    events,
    eventsOf: (type: string) => events.filter((event) => event.type === type),
    /** Takes a name without the host. */
    resolve: (name: string, signal?: AbortSignal) => client.resolve(`${server.host}/${name}`, { signal }),
    /** The same with no check of an index's entries, for a test that counts the requests for the index itself. */
    resolveUnchecked: (name: string) => client.resolve(`${server.host}/${name}`, UNCHECKED),
  };
}

/** Client options that offer these logins, as they are at the time, to every registry. */
export const withLogins = (...logins: Credential[]) => ({ credentials: () => logins.map((login) => ({ ...login })) });
