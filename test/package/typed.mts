// Compiled against the installed declarations, never run.
import { type Platform, placeService, type RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { client } from './typed.cjs';

// A class is the same type through `import` and `require`.
export const sameClient: RegistryClient = client;

const { host } = await startTestRegistry();
const placed = await placeService({ TaskTemplate: { ContainerSpec: { Image: `${host}/team/web:1` } } });
export const platforms: Platform[] = placed.platforms;

// @ts-expect-error This would compile if the declarations had not been found.
await placeService(placed.spec, { pin: 'always' });
