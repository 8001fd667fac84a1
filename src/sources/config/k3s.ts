import * as v from 'valibot';
import type { HostSettings } from '../../http/send.js';
import { canonicalHost, type ImageReference, tryParseReference } from '../../image/reference.js';
import { isLoopback } from '../../util/address.js';
import { fieldOf, uniqueBy } from '../../util/data.js';
import { mapping, text } from '../../util/schema.js';
import { type ConfigFile, flagSetting, parsedText, tableOf, textSetting, textsSetting } from './config-file.js';
import {
  type EndpointConfig,
  originEndpoint,
  parseAddress,
  type RegistryConfig,
  type ServerAddress,
  withSettings,
} from './route.js';

// The registries.yaml of k3s and RKE2: https://docs.k3s.io/installation/private-registry

const patternSchema = parsedText(goPattern, 'a valid regular expression');
const mirrorSchema = mapping({ endpoint: textsSetting, rewrite: tableOf(patternSchema, text) });
const authSchema = v.pipe(
  // YAML takes `#abc` for a comment and `&abc` for an anchor, which leaves no password.
  v.custom<unknown>(
    (auth) => !needsPassword(auth) || fieldOf(auth, 'password') !== null,
    'a login with a password. Put one that starts with # or & in quotes',
  ),
  mapping({ username: textSetting, password: textSetting, auth: textSetting, identity_token: textSetting }),
);
const tlsSchema = mapping({
  ca_file: textSetting,
  cert_file: textSetting,
  key_file: textSetting,
  insecure_skip_verify: flagSetting,
});
const configSchema = mapping({ auth: v.nullish(authSchema), tls: v.nullish(tlsSchema, {}) });
const hostKey = v.pipe(text, v.transform(canonicalHost));
const fileSchema = mapping({
  mirrors: tableOf(hostKey, v.nullish(mirrorSchema, {})),
  configs: tableOf(hostKey, v.nullish(configSchema, {})),
});

function needsPassword(auth: unknown): boolean {
  return !!fieldOf(auth, 'username') && !fieldOf(auth, 'auth') && !fieldOf(auth, 'identity_token');
}

export function isK3sFile({ value }: ConfigFile): boolean {
  return 'mirrors' in value || 'configs' in value;
}

export function readK3sFile(file: ConfigFile): RegistryConfig {
  const { mirrors, configs } = file.check(fileSchema);
  const mirrorFor = ({ registry }: ImageReference): v.InferOutput<typeof mirrorSchema> | undefined =>
    mirrors.get(registry) ?? mirrors.get('*');
  const rewritesFor = (reference: ImageReference): [RegExp, string][] =>
    [...(mirrorFor(reference)?.rewrite ?? [])].filter(([pattern]) => reference.repository.search(pattern) >= 0);

  function withConfig(endpoint: EndpointConfig, hasMirrors: boolean): Promise<EndpointConfig> {
    // k3s gives the settings under "*" only to a registry that has neither mirrors nor settings of its own.
    const key = hasMirrors || configs.has(endpoint.host) ? endpoint.host : '*';
    const { auth } = configs.get(key) ?? {};
    // A login under "*" would go to every registry that any image names.
    const login = auth && key !== '*' ? { ...auth, identitytoken: auth.identity_token } : undefined;
    return withSettings({ ...endpoint, login }, tlsSettings(key));
  }

  async function tlsSettings(key: string): Promise<HostSettings> {
    const { tls } = configs.get(key) ?? {};
    const pem = async (
      kind: 'certificate' | 'key',
      field: 'ca_file' | 'cert_file' | 'key_file',
    ): Promise<string | undefined> =>
      tls?.[field] ? file.pem(kind, tls[field], ['configs', key, 'tls', field]) : undefined;
    const [ca, cert, privateKey] = await Promise.all([
      pem('certificate', 'ca_file'),
      pem('certificate', 'cert_file'),
      pem('key', 'key_file'),
    ]);
    return { insecure: tls?.insecure_skip_verify ?? undefined, ca: ca ? [ca] : [], cert, key: privateKey };
  }

  return {
    async routeTo(reference) {
      const { registry } = reference;
      const mirror = mirrorFor(reference);
      if (!mirror && !configs.has(registry) && !configs.has('*')) return undefined;
      const [rewrite] = rewritesFor(reference);
      const repository = rewrite ? replaceAsGo(reference.repository, ...rewrite) : reference.repository;
      if (!tryParseReference(`localhost/${repository}`)) {
        throw file.error(
          ['mirrors', mirrors.has(registry) ? registry : '*', 'rewrite'],
          `this rewrites ${reference.repository} to a name that is not valid`,
        );
      }
      // k3s skips an address that it cannot parse, and one that is repeated.
      const addresses = (mirror?.endpoint ?? []).flatMap((address) => parseAddress(address) ?? []);
      const all = addresses.map((address) => toEndpoint(address, registry, repository));
      const listed = uniqueBy(all, (endpoint) => JSON.stringify(endpoint));
      // The registry itself comes last. Its repository is rewritten only if the file lists it there.
      const last = listed.at(-1);
      const isOrigin = last?.host === registry && last.apiPath === '/v2';
      const endpoints = isOrigin
        ? listed.with(-1, { ...last, isMirror: false })
        : [...listed, originEndpoint(reference)];
      const configured = endpoints.map((endpoint) => withConfig(endpoint, listed.length > 0));
      return { file: file.path, endpoints: await Promise.all(configured) };
    },
    ignored(reference) {
      const ambiguous = `Several rewrites in ${file.path} match ${reference.repository}. The first was used, but a node may use any. Make them exclusive.`;
      const wildcard = `The login under "*" in ${file.path} is not used. List it under the registry's own name.`;
      return [
        ...(rewritesFor(reference).length > 1 ? [{ message: ambiguous }] : []),
        ...(configs.get('*')?.auth ? [{ message: wildcard, explains: 'DENIED' as const }] : []),
      ];
    },
  };
}

function toEndpoint({ scheme, host, path }: ServerAddress, registry: string, repository: string): EndpointConfig {
  const { hostname, port } = new URL(`http://${host}`);
  const plainHttp = scheme ? scheme === 'http' : isLoopback(hostname) && port !== '443';
  // Any path is the whole root of the API, with no /v2 added.
  return {
    host,
    apiPath: path || '/v2',
    repository,
    ns: host === registry ? undefined : registry,
    isMirror: true,
    settings: { plainHttp },
  };
}

/** Go writes a named group as `(?P<name>…)`, and has `\A` and `\z` for the ends. */
function goPattern(source: string): RegExp | undefined {
  try {
    const [, flags = '', rest = ''] = /^(?:\(\?([ims]+)\))?(.*)$/s.exec(source) ?? [];
    if (rest.includes('[[:')) return undefined;
    return new RegExp(rest.replaceAll('(?P<', '(?<').replaceAll('\\A', '^').replaceAll('\\z', '$'), `g${flags}`);
  } catch {
    return undefined;
  }
}

/** Follows https://pkg.go.dev/regexp#Regexp.Expand, where `$1x` means the group named "1x", which is empty. */
function replaceAsGo(repository: string, pattern: RegExp, template: string): string {
  let [result, done] = ['', 0];
  for (const match of repository.matchAll(pattern)) {
    // Go ignores an empty match right after another match.
    if (match[0] === '' && match.index === done && done > 0) continue;
    const expanded = template.replace(/\$(?:\{(\w+)\}|(\w+))/g, (_, braced?: string, bare?: string) => {
      const name = braced ?? bare ?? '';
      return (/^\d+$/.test(name) ? match[Number(name)] : match.groups?.[name]) ?? '';
    });
    result += repository.slice(done, match.index) + expanded;
    done = match.index + match[0].length;
  }
  return result + repository.slice(done);
}
