// Stores what a release placed, and the programs of its manual, in a new folder of test/fixtures. Run it once for each
// release, on a checkout of that release in which `npm ci` has run:
//
//   npx tsx test/promises/store-release.ts FOLDER [--no-manual]
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { Document, isScalar, visit } from 'yaml';
import { type Case, CASES, IMAGES } from './cases.js';
import { readManual } from './manual/read.js';
import { FIXTURES, FOLDER_PREFIX, sourceOf, type StoredImage, type StoredPlacement } from './stored.js';

const { positionals, values } = parseArgs({ allowPositionals: true, options: { 'no-manual': { type: 'boolean' } } });
if (positionals.length !== 1) throw new Error('Name the folder of a built release.');
const root = resolve(positionals[0]);
const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const target = join(FIXTURES, FOLDER_PREFIX + version);
if (existsSync(target)) throw new Error(`${target} exists. What a release stored is never written again.`);

const sdk = await import(pathToFileURL(join(root, 'dist/index.js')).href);

const digestOf = (text: string) => `sha256:${createHash('sha256').update(text).digest('hex')}`;

/** The images whose last path segment the input names, with other platforms if some are given. */
function imagesOf(input: unknown, platforms?: string[]): Record<string, StoredImage> {
  const isNamed = ([name]: [string, unknown]) => JSON.stringify(input).includes(/[^/]+:/.exec(name)![0]);
  return Object.fromEntries(
    Object.entries(IMAGES)
      .filter(isNamed)
      .map(([name, image]) => [
        name,
        { digest: digestOf(`${name} ${platforms ?? ''}`), ...(platforms ? { platforms } : image) },
      ]),
  );
}

async function place(
  verb: string,
  { name, input: written, options = {}, earlierPlatforms }: Case,
): Promise<StoredPlacement> {
  const input = JSON.parse(JSON.stringify(written));
  async function call(images: Record<string, StoredImage>, more?: object) {
    const { text, spec } = await sdk[verb](input, { ...options, ...more, sources: [sourceOf(sdk, images)] });
    return text ?? spec;
  }
  const update = earlierPlatforms && { previous: await call(imagesOf(input, earlierPlatforms)) };
  const images = imagesOf(input);
  return { name, options, images, input, placed: await call(images, update) };
}

/** Puts each short collection of plain values on one line, which halves the length of a file. */
function toYaml(content: unknown): string {
  const document = new Document(content, { aliasDuplicateObjects: false });
  document.commentBefore = ` Written by release ${version}. Never write this file again.`;
  visit(document, {
    Collection(_, node) {
      const isFlat = node.items.every((item: any) => isScalar(item) || isScalar(item.value));
      node.flow = isFlat && JSON.stringify(node).length < 100 && !JSON.stringify(node).includes('\\n');
    },
  });
  return document.toString({ lineWidth: 0, singleQuote: true });
}

const isInRelease = ({ since = '0' }: Case) => since.localeCompare(version, 'en', { numeric: true }) <= 0;

const files = new Map<string, unknown>();
for (const { file, verb, cases } of CASES) {
  files.set(file, await Promise.all(cases.filter(isInRelease).map((one) => place(verb, one))));
}
if (!values['no-manual']) files.set('manual.yaml', await readManual(root));

mkdirSync(target);
for (const [file, content] of files) writeFileSync(join(target, file), toYaml(content));
console.log(`Wrote ${[...files.keys()].join(', ')} to ${target}`);
