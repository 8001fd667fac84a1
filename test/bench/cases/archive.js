import { createHash } from 'node:crypto';
import { appendFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { archiveSource } from '../../../dist/index.js';
import { bytesRead, tarHeader as header } from '../files.js';
import { medianOf, mib, ms, number, worstOf } from '../report.js';
import { buildImage, checkAnswer, referenceOf, times } from '../workload.js';

const MIB = 2 ** 20;
const IMAGES_INSIDE = 20;
// Nothing reads the layer, so it need not match its digest.
const LAYER = { digest: `sha256:${'0'.repeat(64)}`, size: 2048 * MIB };

const blobPath = ({ digest }) => `blobs/${digest.replace(':', '/')}`;
const nameOf = (at) => referenceOf('registry.example', at);

/** All that follows the layer. The listing comes last, as in `docker save`. */
function metadata() {
  const images = times(IMAGES_INSIDE, (at) => buildImage(at, LAYER));
  const documents = images.flatMap(({ top, children }) => [top, ...children.flatMap((c) => [c.manifest, c.config])]);
  const manifests = images.map(({ top }, at) => ({
    ...top.descriptor,
    annotations: { 'io.containerd.image.name': nameOf(at) },
  }));
  const members = new Map(documents.map(({ descriptor, bytes }) => [blobPath(descriptor), bytes]));
  members.set('index.json', Buffer.from(JSON.stringify({ schemaVersion: 2, manifests })));
  const blocks = [...members].flatMap(([path, bytes]) => [
    header(path, bytes.length),
    bytes,
    Buffer.alloc(-bytes.length & 511),
  ]);
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

export function trials({ folder }) {
  const [head, tail] = [header(blobPath(LAYER), LAYER.size), metadata()];
  const [plain, gzipped] = [join(folder, 'images.tar'), join(folder, 'images.tar.gz')];
  writeFileSync(plain, head);
  truncateSync(plain, head.length + LAYER.size);
  appendFileSync(plain, tail);

  // One part in sixteen is noise, which keeps the file to about 130 MiB.
  const noise = createHash('shake256', { outputLength: MIB / 16 }).digest();
  const piece = gzipSync(Buffer.concat([noise], MIB));
  writeFileSync(gzipped, gzipSync(head));
  times(LAYER.size / MIB, () => appendFileSync(gzipped, piece));
  appendFileSync(gzipped, gzipSync(tail));
  return [{ args: { path: plain } }, { args: { path: gzipped }, maxRounds: 3 }];
}

export async function measure({ path }) {
  const [readBefore, memoryBefore, start] = [bytesRead(), process.memoryUsage.rss(), performance.now()];
  const source = archiveSource(path);
  // Some at once and some later: neither may cost a second pass.
  const answers = await Promise.all(times(IMAGES_INSIDE / 2, (at) => source.resolve(nameOf(at))));
  while (answers.length < IMAGES_INSIDE) answers.push(await source.resolve(nameOf(answers.length)));
  const elapsed = performance.now() - start;
  const [read, added] = [bytesRead() - readBefore, process.resourceUsage().maxRSS * 1024 - memoryBefore];
  answers.forEach((answer, at) => checkAnswer(answer, at, LAYER));
  return { ms: elapsed, read, added, passes: read / statSync(path).size };
}

export function rows([plain, gzipped]) {
  const [read, added, passes] = [worstOf(plain, 'read'), worstOf(gzipped, 'added'), worstOf(gzipped, 'passes')];
  return [
    [
      '20 images from a tar with a 2 GiB layer',
      'Under 1 MiB read',
      `${number(read / 1024)} KiB; ${ms(medianOf(plain))}`,
      read < MIB,
    ],
    [
      'The same, gzipped',
      'One pass, under 100 MiB of added memory',
      `${number(passes, 2)} passes, ${mib(added)}; ${ms(medianOf(gzipped))}`,
      passes < 1.1 && added < 100 * MIB,
    ],
  ];
}
