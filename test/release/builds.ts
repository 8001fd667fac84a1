import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

if (!process.env.RELEASE_FOLDER) throw new Error('The release is not built. Use: npm run test:release');

export const RELEASE_FOLDER = process.env.RELEASE_FOLDER;
export const WORKING_FOLDER = fileURLToPath(new URL('../..', import.meta.url));

// Loaded by Node.js itself, as users load them.
const load = (folder: string): any => createRequire(import.meta.url)(join(folder, 'dist/index.js'));

export const release = load(RELEASE_FOLDER);
export const working = load(WORKING_FOLDER);
