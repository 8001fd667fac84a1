// Inside the gap, images come from the site's own registry. The bundle knows them by their names outside.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { archiveSource, formatPlatform, type ImageSource, placeService, saveBundle } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

/** Asks `source` about each image that starts with `sitePrefix` under its original name. */
function underOriginalNames(source: ImageSource, sitePrefix: string, originalPrefix: string): ImageSource {
  return {
    name: source.name,
    async resolve(image, options) {
      if (!image.startsWith(sitePrefix)) return source.resolve(image, options);
      const answer = {
        ...(await source.resolve(originalPrefix + image.slice(sitePrefix.length), options)),
        reference: image,
      };
      // Copying an image to the site's registry may change its digest, so the original's is not passed on.
      delete answer.digest;
      return answer;
    },
  };
}

const folder = await mkdtemp(join(tmpdir(), 'site-names-'));
const bundle = join(folder, 'bundle.tar');
const outside = await startTestRegistry();
await saveBundle([`${outside.host}/sample/tool:1`], bundle);
await outside.close();

const sources = [underOriginalNames(archiveSource(bundle), 'registry.site.example/mirror/', `${outside.host}/`)];
const service = {
  Name: 'tool',
  TaskTemplate: { ContainerSpec: { Image: 'registry.site.example/mirror/sample/tool:1' } },
};
const { spec, platforms } = await placeService(service, { sources });
console.log(`${spec.TaskTemplate.ContainerSpec.Image} runs on ${platforms.map(formatPlatform).join(', ')}`);

await rm(folder, { recursive: true });
