// The library's messages name its options, and people at a shell need the flags.
const FLAGS: readonly (readonly [option: string, flag: string])[] = [
  ['set `plainHttp` for it in `hosts`', 'pass --plain-http for it'],
  ['as `ca` in `hosts`', 'with --ca'],
  ['give `cert` and `key` in `hosts`, or use certs.d', 'put one in certs.d'],
  ['Add one to `sources`', 'Add --archive, --manifest-store or --engine'],
  ['Give `platforms` or `constraints`', 'Give --fallback-platform or --fallback-constraint'],
  ['Give `platforms` or `nodeSelector`', 'Give --fallback-platform or --fallback-node-selector'],
  [' A function must return one of these, not a promise.', ''],
  ["`existingPlatforms: 'replace'`", '--existing-platforms replace'],
  ['`pin: true`', '--pin'],
  ['`repin`', '--repin'],
  ['`declared: true`', '--declared'],
  ['`platforms`', '--platform'],
  ['`overrides`', '--override'],
  ['`runtimeClasses`', '--runtime-classes'],
  ['`fallback`', '--fallback'],
  ['`fallback.platforms`', '--fallback-platform'],
  ['`fallback.constraints`', '--fallback-constraint'],
  ['`fallback.nodeSelector`', '--fallback-node-selector'],
  ['`windows.buildLabel`', '--windows-build-label'],
  ['`buildLabel`', '--windows-build-label'],
  ['`windows.minimumBuild`', '--windows-minimum-build'],
  ['`windows.extraHostBuilds`', '--windows-extra-host-build'],
  ['`timeoutMs`', '--timeout in ms'],
  ['`cache.directory`', '--cache-dir'],
];

export function withFlagNames(message: string): string {
  return FLAGS.reduce((text, [option, flag]) => text.replaceAll(option, flag), message);
}
