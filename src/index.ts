export { PlacementError } from './errors.js';
export type { ErrorCode, FieldPath, PlacementErrorDetails, Warning, WarningCode } from './errors.js';
export { parseReference } from './reference/reference.js';
export type { ImageReference } from './reference/reference.js';
export { formatPlatform, parsePlatform } from './platform/platform.js';
export type { Platform } from './platform/platform.js';
export type { Isolation } from './platform/windows.js';
export type { Content, ContentSource, Descriptor } from './image/content.js';
export type { AbortOptions, ImageManifest, ImageSource, ResolvedImage } from './image/source.js';
