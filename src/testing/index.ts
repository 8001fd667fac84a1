/**
 * A registry that runs inside a test.
 * @module
 * @mergeModuleWith <project>
 */
export { startTestRegistry } from './registry.js';
export type { TestRegistry, TestRegistryAuth, TestRegistryOptions, TestRegistryRequest } from './registry.js';
export type { TestImage, TestImageEntry } from './images.js';
