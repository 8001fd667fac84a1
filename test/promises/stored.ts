import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parse } from 'yaml';

// The fixtures that store-release.ts writes: one folder for each release.

export const FIXTURES = fileURLToPath(new URL('../fixtures', import.meta.url));
export const FOLDER_PREFIX = 'v-release-';

/** The content of this file in each release that has it. */
export function stored<T>(file: string): { release: string; content: T }[] {
  return readdirSync(FIXTURES)
    .filter((folder) => folder.startsWith(FOLDER_PREFIX) && existsSync(join(FIXTURES, folder, file)))
    .map((folder) => ({
      release: folder.slice(FOLDER_PREFIX.length),
      content: parse(readFileSync(join(FIXTURES, folder, file), 'utf8')),
    }));
}

/** What the registry held under a tag. `absent` lists the entries that its index names, but that it lacks. */
export interface StoredImage {
  digest: string;
  platforms: string[];
  absent?: string[];
}

/** One call of a placing function, with the spec or the text that the release returned. */
export interface StoredPlacement {
  name: string;
  options: any;
  /** An image that is not listed was not found. */
  images: Record<string, StoredImage>;
  input: any;
  placed: any;
}

/** A source that answers as a registry with these images would. `sdk` is a release, or the working tree. */
export function sourceOf(sdk: any, images: Record<string, StoredImage>) {
  function tagOf(name: string) {
    const { registry, repository, tag = 'latest' } = sdk.parseReference(name);
    return `${registry}/${repository}:${tag}`;
  }
  async function resolve(reference: string) {
    const { digest } = sdk.parseReference(reference);
    const isAsked = ([name, image]: [string, StoredImage]) =>
      digest ? image.digest === digest : tagOf(name) === tagOf(reference);
    const [, image] = Object.entries(images).find(isAsked) ?? [];
    if (!image) throw new sdk.PlacementError('NOT_FOUND', `There is no ${reference}.`, { image: reference });
    const entry = (platform: string, fields?: object) => ({ platform: sdk.parsePlatform(platform), ...fields });
    return {
      reference,
      digest: image.digest,
      kind: 'index',
      platforms: image.platforms.map((platform) => sdk.parsePlatform(platform)),
      manifests: [
        ...image.platforms.map((platform) => entry(platform)),
        ...(image.absent ?? []).map((platform) => entry(platform, { present: false, finding: { verdict: 'absent' } })),
      ],
      ...(image.absent && { verified: 'present' }),
      freshness: 'live',
      source: 'registry',
      warnings: [],
    };
  }
  return { name: 'registry', resolve };
}
