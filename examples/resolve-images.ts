import { formatPlatform, PlacementError, RegistryClient, resolveImages, selectManifest } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const server = await startTestRegistry();
const images = ['sample/web:1', 'sample/mixed:1', 'sample/missing:1'].map((name) => `${server.host}/${name}`);

const answers = await resolveImages(images, { sources: [new RegistryClient({ credentials: [] })] });
for (const [image, answer] of answers) {
  if (answer instanceof PlacementError) {
    console.log(`${image}: ${answer.code}`);
  } else {
    console.log(`${image}: ${answer.platforms.map(formatPlatform).join(', ')}`);
    console.log(`  an armv7l node runs ${selectManifest(answer, 'linux/armv7l')?.digest ?? 'nothing'}`);
  }
}
await server.close();
