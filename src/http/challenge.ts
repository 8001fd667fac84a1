/** One challenge of a WWW-Authenticate header. The scheme and the parameter names are in lower case. */
export interface AuthScheme {
  scheme: string;
  params: Map<string, string>;
}

/**
 * Parses RFC 9110 challenges, and what registries really send: any case, values with or without quotes, and several
 * challenges in one header. It never throws, and takes time linear in the header's length.
 */
export function parseChallenges(header: string): AuthScheme[] {
  // The one comma that occurs in a value without quotes is the one between the actions of a scope.
  const item = /([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\[^])*)"?|([^\s,]*(?:,(?:pull|push)\b)*)))?/g;
  const challenges: AuthScheme[] = [];
  for (const [, name = '', quoted, bare] of header.matchAll(item)) {
    const value = quoted?.replace(/\\([^])/g, '$1') ?? bare;
    const key = name.toLowerCase();
    const params = challenges.at(-1)?.params;
    if (value === undefined) challenges.push({ scheme: key, params: new Map() });
    else if (params && !params.has(key)) params.set(key, value);
  }
  return challenges;
}
