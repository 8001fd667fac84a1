import { formatReference, type ImageReference } from '../../image/reference.js';
import { groupBy, uniqueBy } from '../../util/data.js';

/** An entry of an archive, with all that the archive calls it. */
export interface Named<T> {
  image: T;
  id: string;
  names: ImageReference[];
  /** A tag with no repository. */
  bareTag?: string | undefined;
  /** Its `base.name` annotation. That may name the image it was built from, so an entry that really has the name wins. */
  baseName?: ImageReference | undefined;
}

/** The images of one kind in an archive, and the names that lead to them. */
export interface Listing<T> {
  images: T[];
  byId: Map<string, T>;
  /** By `registry/repository:tag`. */
  tagged: Map<string, T[]>;
  /** Each name in full, with any digest. */
  names: { name: string; image: T }[];
  /** The images that no name leads to. */
  unnamed: T[];
}

/** `given` is the name for the images that have none. */
export function listByName<T>(entries: readonly Named<T>[], given: ImageReference | undefined): Listing<T> {
  const all = entries.map((entry) => ({ ...entry, names: [...entry.names] }));
  if (given)
    applyName(
      all.filter(({ names }) => names.length === 0),
      given,
    );

  const own = all.flatMap((entry) => entry.names.map((name) => ({ name, entry })));
  const ofBase = all.flatMap((entry) => (entry.baseName ? { name: entry.baseName, entry } : []));
  const distinct = (group: readonly Named<T>[]): T[] => uniqueBy(group, ({ id }) => id).map(({ image }) => image);
  const tagged = new Map<string, T[]>();
  // A later name overwrites an earlier one. So an entry named `app:1@digest` is found as `app:1`, unless another has
  // just that name.
  for (const claims of [ofBase, own]) {
    const pinned = claims.filter(({ name }) => name.digest && name.tag);
    for (const some of [pinned, claims.filter(({ name }) => !name.digest)]) {
      const groups = groupBy(some, ({ name }) => formatReference(name).replace(/@.*/, ''));
      for (const [key, group] of groups) tagged.set(key, distinct(group.map(({ entry }) => entry)));
    }
  }
  const names = [...own, ...ofBase];
  const namedIds = new Set(names.map(({ entry }) => entry.id));
  return {
    images: distinct(all),
    byId: new Map(all.toReversed().map(({ id, image }) => [id, image])),
    tagged,
    names: names.map(({ name, entry }) => ({ name: formatReference(name), image: entry.image })),
    unnamed: distinct(all.filter(({ id }) => !namedIds.has(id))),
  };
}

function applyName<T>(unnamed: Named<T>[], given: ImageReference): void {
  const { registry, repository, tag = 'latest' } = given;
  const isTaken = unnamed.some(({ bareTag }) => bareTag === tag);
  const isAlone = new Set(unnamed.map(({ id }) => id)).size === 1;
  for (const entry of unnamed) {
    const { names, bareTag } = entry;
    // The user has said what this one image is called, so its `baseName` is that of another.
    if (isAlone) entry.baseName = undefined;
    if (bareTag) names.push({ registry, repository, tag: bareTag });
    if (!isTaken && (!bareTag || isAlone)) names.push({ registry, repository, tag });
  }
}
