/**
 * Resolves images, and turns them into placement for Docker Swarm and Kubernetes.
 * @module
 * @mergeModuleWith <project>
 */
export { PlacementError } from './errors.js';
export type { ErrorCode, FieldPath, PlacementErrorDetails, Warning, WarningCode } from './errors.js';
export { parseReference, type ImageReference } from './reference/reference.js';
export { formatPlatform, parsePlatform, type Platform } from './platform/platform.js';
export type { Isolation } from './platform/windows.js';
export type { Content, ContentSource, Descriptor } from './image/content.js';
export type { AbortOptions, ImageManifest, ImageSource, ResolvedImage, SourceOptions } from './image/source.js';
export type { VerifyLevel, VerifyOptions } from './image/verify-option.js';
export type { Finding } from './image/finding.js';
export type { ImageAnswers, ResolveOptions, ResolveProgress } from './image/resolve.js';
export { selectManifest, type SelectOptions } from './image/select.js';
export type { HostRange } from './platform/hosts.js';
export type {
  CustomResource,
  Fallback,
  FallbackPlacement,
  PlacementOptions,
  ResolvedImagesOption,
  SwarmWindowsOptions,
  WindowsOptions,
} from './schedulers/options.js';
export type { ImageDecision } from './placement/decision.js';
export type {
  Checkable,
  NodeRequirements,
  Placed,
  RuntimeClassScheduling,
  TolerationLike,
} from './schedulers/result.js';
export type { NodeReason, ReasonCode } from './nodes/reasons.js';
export type { EligibleNode, NodeReport, RejectedNode } from './nodes/report.js';
export type { ServiceOptions } from './schedulers/swarm/settings.js';
export type { SwarmServiceLike } from './schedulers/swarm/service.js';
export { windowsNodeLabels, type BuildLabelOptions } from './schedulers/swarm/build-label.js';
export type { EngineImageLike, SwarmCheckOptions } from './schedulers/swarm/node-filter.js';
export type { WorkloadOptions } from './schedulers/kubernetes/settings.js';
export type { KubernetesObjectLike, PodSpecLike } from './schedulers/kubernetes/workload.js';
export { windowsRuntimeClass } from './schedulers/kubernetes/runtime-class.js';
export type {
  RuntimeClassLike,
  WindowsRuntimeClass,
  WindowsRuntimeClassOptions,
} from './schedulers/kubernetes/runtime-class.js';
export type { KubernetesCheckOptions, NodeListLike } from './schedulers/kubernetes/node-filter.js';
export { checkKubernetesNodes, checkSwarmNodes } from './api/check-nodes.js';
export { findImages, placeService, placeServiceSync, placeWorkload, placeWorkloadSync } from './api/place.js';
export { audit, type AuditOptions } from './api/audit.js';
export type { AuditItem, AuditReport } from './audit/result.js';
export type { AuditReason } from './nodes/blockers.js';
export { resolveImages } from './api/resolve.js';
export { findImagesInFile, placeFile } from './api/place-file.js';
export type { PlaceFileOptions } from './api/file-options.js';
export type { FileOptions, FilePlacementOptions } from './files/options.js';
export type { FileResult, PlacedFile } from './files/result.js';
export { archiveSource, engineSource, manifestStoreSource } from './offline/sources.js';
export type { ArchiveSourceOptions, EngineSourceOptions, ManifestStoreSourceOptions } from './offline/sources.js';
export { saveBundle, type SaveBundleOptions } from './api/save-bundle.js';
export type { SavedImage } from './offline/bundle.js';
export type { DispatchRequest, DispatchResponse, HttpDispatcher } from './http/dispatcher.js';
export { type RegistryAuth, RegistryClient } from './registry/client.js';
export type { CacheHitEvent, RateLimitEvent, RegistryEvent, RequestEvent, RetryEvent } from './registry/events.js';
export type { CacheOptions, HostOptions, RegistryClientOptions } from './registry/options.js';
export type { Credential, CredentialProvider, CredentialRequest } from './credentials/provider.js';
export type { IdentityTokenCredential, PasswordCredential, RegistryTokenCredential } from './credentials/provider.js';
export { dockerCredentials, type DockerCredentialsOptions } from './credentials/docker.js';
export { pullSecretCredentials, type PullSecretLike } from './credentials/pull-secrets.js';
export { staticCredentials } from './credentials/static.js';
