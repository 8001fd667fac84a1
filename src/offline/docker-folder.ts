import { homedir } from 'node:os';
import { join } from 'node:path';

/** An empty variable counts as unset, as it does for Docker. */
export function environment(name: string): string | undefined {
  const value = process.env[name];
  return value === '' ? undefined : value;
}

export function dockerFolder(): string {
  return environment('DOCKER_CONFIG') ?? join(homedir(), '.docker');
}
