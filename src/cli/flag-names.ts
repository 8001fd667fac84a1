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
  nodes: '--nodes',
  target: '--target',
  repin: '--repin',
  'declared: true': '--declared',
  platforms: '--platform',
  overrides: '--override',
  runtimeClasses: '--runtime-classes',
  customResources: '--custom-resource',
  'customResources: true': '--custom-resources',
  'customResources.templates': '--custom-resource',
  tolerate: '--toleration',
  'tolerate.key': "--toleration's key",
  'tolerate.value': "--toleration's value",
  'tolerate.effect': "--toleration's effect",
  prefer: '--prefer',
  fallback: '--fallback',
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
  return message.replace(/`([^`]+)`/g, (written, name: string) => {
    // `hosts["registry.example"].ca` has the flag of `hosts.ca`. In a line of JSON, the quotes are escaped.
    const option = name.replace(/\[(?:\\?".*?"|\d+)\]/g, '');
    const isConfigured = configuredKeys.includes(option.replace(/\W.*/, ''));
    return isConfigured || !Object.hasOwn(FLAG_NAMES, option) ? written : (FLAG_NAMES[option] ?? written);
  });
}
