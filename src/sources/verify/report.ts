import type { Warning, WarningCode } from '../../errors.js';
import { type Finding, mislabelFact } from '../../image/finding.js';
import { formatPlatform } from '../../image/platform.js';
import type { ImageManifest } from '../../image/source.js';
import { cached, unique } from '../../util/data.js';
import { printable } from '../../util/text.js';

/** The warnings for what was found in an image's entries. */
export function findingWarnings(manifests: readonly ImageManifest[], image: string): Warning[] {
  const warnings: Warning[] = [];
  const warn = (code: WarningCode, text: string): unknown =>
    warnings.push({ code, message: `${image} ${text}`, image });
  const unverified = new Map<string, string[]>();
  for (const { platform, digest = '', finding } of manifests) {
    if (!finding) continue;
    const name = formatPlatform(platform);
    const { verdict, configPlatform, reason = '' } = finding;
    if (verdict === 'absent') {
      warn(
        'PLATFORM_ABSENT',
        `lists ${name}, but its manifest ${digest} is missing, so those nodes cannot pull it. Push or copy the whole image again.`,
      );
    } else if (verdict === 'wrong' || verdict === 'suspect') {
      warn('PLATFORM_MISLABELLED', mislabelled(name, finding));
    } else if (verdict !== 'right') cached(unverified, reason, () => []).push(name);
    if (configPlatform) {
      warn(
        'PLATFORM_MISLABELLED',
        `lists ${name}, but that entry's config says ${printable(configPlatform)}, and its real program is not known. Check how it was built.`,
      );
    }
  }
  for (const [reason, names] of unverified) {
    warn(
      'UNVERIFIED',
      `could not be verified for ${unique(names).join(', ')}: ${printable(reason, 2000).replace(/\.$/, '')}.`,
    );
  }
  return warnings;
}

function mislabelled(label: string, finding: Finding): string {
  const { verdict, runsOn, reason = '' } = finding;
  const fact = mislabelFact(label, finding);
  if (verdict === 'suspect')
    return `${fact} That is no proof that it fails, as ${printable(reason)}. Check how it was built.`;
  const effect = runsOn ? `It runs on linux/${runsOn} instead.` : 'Those nodes would fail with "exec format error".';
  return `${fact} ${effect} Rebuild it, or give its true platforms in \`overrides\`.`;
}
