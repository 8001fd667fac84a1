/**
 * A registry that runs inside a test.
 * @module
 * @mergeModuleWith <project>
 */
export type { TestRegistryAuth } from './auth.js';
export { startTestRegistry } from './registry.js';
export type { TestRegistry, TestRegistryOptions, TestRegistryRequest } from './registry.js';
export type { TestImage, TestImageEntry } from './images.js';
