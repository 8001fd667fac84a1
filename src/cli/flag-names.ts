export const FAIL_ON_WARNING = '--fail-on-warning';
export const EVERY_CODE = '*';

/** The flag that sets each option. The library's messages name an option in backticks, as these keys do. */
export const FLAG_NAMES: Readonly<Record<string, string>> = {
  sources: '--archive, --manifest-store or --engine',
  "existingPlatforms: 'replace'": '--existing-platforms replace',
  'pin: true': '--pin',
  'pin: false': 'no --pin',
  "pin: 'remove'": '--unpin',
  env: '--var or --vars',
  name: '--archive-name',
  'archiveSource([first, second])': '--combine',
  fleet: '--fleet',
  deadlineMs: '--deadline',
  cluster: '--cluster',
  nodes: '--nodes',
  namespace: '--namespace',
  credentials: '--pull-secret',
  target: '--target',
  findUpdates: '--find-updates',
  maxTries: '--max-tries',
  repin: '--repin',
  'declared: true': '--declared',
  platforms: '--platform',
  overrides: '--override',
  runtimeClasses: '--runtime-classes',
  customResources: '--custom-resource',
  'customResources: false': '--no-custom-resources',
  'customResources.templates': '--custom-resource',
  tolerate: '--toleration',
  'tolerate.key': "--toleration's key",
  'tolerate.value': "--toleration's value",
  'tolerate.effect': "--toleration's effect",
  prefer: '--prefer',
  fallback: '--fallback',
  fallbackOn: '--fallback-on',
  'fallback.platforms': '--fallback-platform',
  'fallback.constraints': '--fallback-constraint',
  'fallback.nodeSelector': '--fallback-node-selector',
  'windows.buildLabel': '--windows-build-label',
  'windows.minimumBuild': '--windows-minimum-build',
  'windows.extraHostBuilds': '--windows-extra-host-build',
  'hosts: { HOST: {} }': '--allow-host',
  'hosts.plainHttp': '--plain-http',
  'hosts.ca': '--ca',
  'hosts.cert': '--registry-config',
  'hosts.mirrors': '--mirror',
  'hosts.mirrorsOnly': '--mirrors-only',
  verify: '--verify',
  "verify: 'content'": '--verify content',
  'verify.maxBytes': '--verify-max-bytes',
  'verify.timeoutMs': '--verify-timeout',
  timeoutMs: '--timeout',
  previous: '--previous',
  'cache.staleIfErrorMs': '--stale-if-error',
  'cache.directory': '--cache-dir',
};

/** Rewrites a message of the library's to name flags. An option that the configuration file sets keeps its name. */
export function withFlags(message: string, configuredKeys: readonly string[]): string {
  // Text in double quotes is the user's own.
  return message.replace(/`([^`]+)`|"(?:[^"\\]|\\.)*"/g, (written, name: string | undefined = '') => {
    // `hosts["registry.example"].ca` has the flag of `hosts.ca`.
    const option = name.replace(/\[(?:".*?"|\d+)\]/g, '');
    if (configuredKeys.includes(option.replace(/\W.*/, ''))) return written;
    const codes = /^fallbackOn: \[(.*)\]$/.exec(option)?.[1];
    if (codes) return `--fallback-on ${codes.replace(/[' ]/g, '')}`;
    return Object.hasOwn(FLAG_NAMES, option) ? (FLAG_NAMES[option] ?? written) : written;
  });
}
