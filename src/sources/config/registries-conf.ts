import * as v from 'valibot';
import { type FieldPath, PlacementError } from '../../errors.js';
import {
  formatReference,
  type ImageReference,
  namesRegistry,
  parseReference,
  qualifiedName,
  splitReference,
  tryParseReference,
} from '../../image/reference.js';
import { compareText, unique } from '../../util/data.js';
import { anything } from '../../util/options.js';
import { listOf, mapping, text } from '../../util/schema.js';
import { listSome, printable } from '../../util/text.js';
import { type ConfigFile, flagSetting, tableOf, textSetting, textsSetting } from './config-file.js';
import { type EndpointConfig, INSECURE, originEndpoint, type RegistryConfig, type Route } from './route.js';

// The registries.conf of Podman and CRI-O:
// https://github.com/containers/image/blob/main/docs/containers-registries.conf.5.md

const location = v.pipe(
  textSetting,
  v.check((given) => !given.includes('://'), 'a location with no scheme'),
  v.transform((given) => given.replace(/\/+$/, '')),
);
const mirrorSchema = mapping({
  location: v.pipe(v.optional(location, ''), v.nonEmpty('a mirror with a location')),
  insecure: flagSetting,
  'pull-from-mirror': v.optional(
    v.picklist(['', 'all', 'digest-only', 'tag-only'], 'all, digest-only or tag-only'),
    '',
  ),
});
const tableSchema = v.pipe(
  mapping({
    prefix: v.optional(location, ''),
    location: v.optional(location, ''),
    insecure: flagSetting,
    blocked: flagSetting,
    mirror: v.optional(listOf(mirrorSchema), []),
    'mirror-by-digest-only': flagSetting,
  }),
  v.check(
    (table) => table.location !== '' || table.prefix.startsWith('*.'),
    'a registry with a location, unless its prefix starts with "*."',
  ),
  v.check(({ prefix }) => !/^\*\..*[/@:]/.test(prefix), 'a registry whose "*." prefix has no port or path'),
  v.check(
    (table) => !table['mirror-by-digest-only'] || table.mirror.every((mirror) => !mirror['pull-from-mirror']),
    'a registry with mirror-by-digest-only or pull-from-mirror, not both',
  ),
);
const aliasSchema = v.pipe(
  text,
  v.check(
    (target) => target === '' || (namesRegistry(target) && !!tryParseReference(`${target}:tag`)),
    'a name with a registry, and with no tag or digest',
  ),
);
const searchList = listOf(
  v.pipe(
    location,
    v.check((host) => namesRegistry(`${host}/`) && !!tryParseReference(`${host}/name`), 'a registry, as host[:port]'),
  ),
);
const version1List = v.optional(mapping({ registries: textsSetting }), {});
const fileFields = {
  registry: v.optional(listOf(tableSchema), []),
  registries: v.optional(
    mapping({
      search: v.optional(mapping({ registries: v.nullish(searchList, []) }), {}),
      insecure: version1List,
      block: version1List,
    }),
    {},
  ),
  aliases: tableOf(text, aliasSchema),
  'unqualified-search-registries': v.optional(searchList),
  'credential-helpers': v.optional(listOf(text)),
  'short-name-mode': anything,
  'additional-layer-store-auth-helper': anything,
};

/** One `[[registry]]`. */
interface Table extends v.InferOutput<typeof tableSchema> {
  file: ConfigFile;
  at: FieldPath;
}

/** An empty file counts too, since the one that Debian ships has only comments. */
export function isRegistriesConf({ value }: ConfigFile): boolean {
  const keys = Object.keys(value);
  return keys.length === 0 || keys.some((key) => key in fileFields);
}

/** `files` are the main file and then its drop-ins. Each replaces the tables of earlier ones that have the same prefix. */
export function readRegistriesConf(files: readonly ConfigFile[]): RegistryConfig {
  const tables = new Map<string, Table>();
  const aliases = new Map<string, string>();
  let search: { registries: string[]; file: string } | undefined;
  let helpersFile: string | undefined;
  for (const file of files) {
    const { registry, registries: old, ...rest } = file.check(mapping(fileFields));
    const own = registry.map((table, at) => ({
      ...table,
      prefix: table.prefix || table.location,
      file,
      at: ['registry', at],
    }));
    const all = [...own, ...version1Tables(old.insecure.registries, old.block.registries, file)];
    // Within one file, the first table with a prefix wins.
    for (const table of all.reverse()) tables.set(table.prefix, table);
    for (const [name, target] of rest.aliases) aliases.set(name, target);
    const searched = rest['unqualified-search-registries'] ?? (old.search.registries[0] && old.search.registries);
    if (searched) search = { registries: unique(searched), file: file.path };
    const helpers = rest['credential-helpers'];
    if (helpers) helpersFile = helpers.some((name) => name !== 'containers-auth.json') ? file.path : undefined;
  }
  // The longest prefix wins. At equal length a wildcard does, since "*" sorts first.
  const sorted = [...tables.values()].sort(
    (a, b) => b.prefix.length - a.prefix.length || compareText(a.prefix, b.prefix),
  );

  function qualify(image: string): ImageReference | undefined {
    const { name } = splitReference(image);
    const alias = aliases.get(name);
    // An empty alias erases an earlier one.
    if (alias) return parseReference(alias + image.slice(name.length));
    if (search && search.registries.length > 1) {
      const list = `${printable(search.file, 1000)} lets the nodes take it from any of ${listSome(search.registries)}`;
      const message = `The short name ${image} is ambiguous: ${list}. Write its registry in the name, or give it an alias.`;
      throw new PlacementError('INVALID_REFERENCE', message, { image });
    }
    const [only] = search?.registries ?? [];
    return only === undefined ? undefined : parseReference(`${only}/${image}`);
  }

  return {
    routeTo: (reference) => Promise.resolve(routeBy(sorted, reference)),
    qualify,
    ignored() {
      const message = `The credential-helpers in ${printable(helpersFile ?? '', 1000)} are not run. Name them under credHelpers in auth.json.`;
      return helpersFile ? [{ message, explains: 'DENIED' }] : [];
    },
  };
}

/** The older format has plain lists of insecure and blocked registries. */
function version1Tables(insecure: readonly string[], blocked: readonly string[], file: ConfigFile): Table[] {
  return unique([...insecure, ...blocked]).map((name) => ({
    prefix: name,
    location: name,
    insecure: insecure.includes(name),
    blocked: blocked.includes(name),
    mirror: [],
    file,
    at: ['registries'],
  }));
}

function routeBy(tables: readonly Table[], reference: ImageReference): Route | undefined {
  const { digest } = reference;
  const name = formatReference(
    digest ? { registry: reference.registry, repository: reference.repository, digest } : reference,
  );
  const tableFor = (image: string): Table | undefined => tables.find(({ prefix }) => matchLength(prefix, image) > 0);
  const table = tableFor(name);
  if (!table) return undefined;

  const unwanted = digest ? 'tag-only' : 'digest-only';
  const mirrors =
    table['mirror-by-digest-only'] && !digest
      ? []
      : table.mirror.filter((mirror) => mirror['pull-from-mirror'] !== unwanted);
  const rest = name.slice(matchLength(table.prefix, name));
  const endpoints = [...mirrors, table].flatMap((source): EndpointConfig[] => {
    const rewritten = source.location ? source.location + rest : name;
    const target = namesRegistry(rewritten) ? tryParseReference(rewritten) : undefined;
    if (!target) throw table.file.error(table.at, `this registry rewrites ${name} to a name that is not valid`);
    // `blocked` applies to the location that is contacted, so the mirrors of a blocked registry still work.
    if (tableFor(qualifiedName(target))?.blocked) return [];
    const settings = source.insecure ? INSECURE : undefined;
    return [{ ...originEndpoint(target), tag: target.tag, isMirror: source !== table, settings }];
  });
  return { file: table.file.path, endpoints };
}

/** How much of the name a prefix covers; 0 if it does not match. A match ends at "/", ":" or "@". */
function matchLength(prefix: string, name: string): number {
  const isWildcard = prefix.startsWith('*.');
  const start = isWildcard ? name.indexOf(prefix.slice(1)) : name.startsWith(prefix) ? 0 : -1;
  const end = start + prefix.length - Number(isWildcard);
  return start >= 0 && !name.slice(0, start).includes('/') && '/:@'.includes(name.charAt(end)) ? end : 0;
}
