import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { parsedBy, satisfying } from '../util/options.js';
import { quote } from '../util/text.js';

/**
 * How a Windows container is kept apart from its node, which decides the node builds that can run it.
 * @group Windows
 */
export type Isolation = 'process' | 'hyperv';

interface Release {
  build: number;
  title: string;
  /** Lower case. A name that several releases share is ambiguous. */
  names: readonly string[];
}

const RELEASES: readonly Release[] = [
  { build: 14393, title: 'Windows Server 2016', names: ['ltsc2016', '2016', '1607'] },
  { build: 15063, title: 'Windows 10 1703', names: ['1703'] },
  { build: 16299, title: 'Windows Server 1709', names: ['1709'] },
  { build: 17134, title: 'Windows Server 1803', names: ['1803'] },
  { build: 17763, title: 'Windows Server 2019', names: ['ltsc2019', '2019', '1809'] },
  { build: 18362, title: 'Windows Server 1903', names: ['1903'] },
  { build: 18363, title: 'Windows Server 1909', names: ['1909'] },
  { build: 19041, title: 'Windows Server 2004', names: ['2004'] },
  { build: 19042, title: 'Windows Server 20H2', names: ['20h2'] },
  { build: 19043, title: 'Windows 10 21H1', names: ['21h1'] },
  { build: 19044, title: 'Windows 10 21H2', names: ['21h2'] },
  { build: 19045, title: 'Windows 10 22H2', names: ['22h2'] },
  { build: 20348, title: 'Windows Server 2022', names: ['ltsc2022', '2022', '21h2'] },
  { build: 22000, title: 'Windows 11 21H2', names: ['21h2'] },
  { build: 22621, title: 'Windows 11 22H2', names: ['22h2'] },
  { build: 22631, title: 'Windows 11 23H2', names: ['23h2'] },
  { build: 25398, title: 'Windows Server 23H2', names: ['23h2'] },
  { build: 26100, title: 'Windows Server 2025', names: ['ltsc2025', '2025', '24h2'] },
  { build: 26200, title: 'Windows 11 25H2', names: ['25h2'] },
];

export const KNOWN_BUILDS: readonly number[] = RELEASES.map(({ build }) => build);

export const NAMED_PIPE_BUILD = 16299;

// From this build on, Windows keeps the interface between a container and its kernel stable.
const STABLE_ABI_BUILD = 20348;

/** Reads a release name, a build or a full version. */
export function parseBuild(text: string): number {
  const name = text.trim().toLowerCase();
  const [release, ...others] = RELEASES.filter(({ names }) => names.includes(name));
  if (release && others.length > 0) {
    const choices = [release, ...others].map(({ build, title }) => `${build} (${title})`).join(', ');
    throw invalidOption(`The Windows release ${quote(text)} is ambiguous. Give one of these builds: ${choices}.`);
  }
  const build = release?.build ?? buildOf(name) ?? buildOf(`10.0.${name}`);
  if (build !== undefined) return build;
  throw invalidOption(
    `${quote(text)} is not a Windows release or build. Write it like ltsc2022, 1809, 17763 or 10.0.17763.`,
  );
}

/** The build in an `os.version`. The revision after it plays no part in compatibility. */
export function buildOf(osVersion: string | undefined): number | undefined {
  const build = osVersion && /^10\.0\.([1-9]\d{4,5})(?:\.\d+)?$/.exec(osVersion)?.[1];
  return build ? Number(build) : undefined;
}

/** major.minor.build, as node labels hold it. */
export function formatBuild(build: number): string {
  return `10.0.${build}`;
}

export function releaseTitle(build: number): string | undefined {
  return RELEASES.find((release) => release.build === build)?.title;
}

/** The node builds that run an image of this build, both ends included. */
export function buildsRunning(imageBuild: number, isolation: Isolation): { minBuild: number; maxBuild?: number } {
  return isolation === 'process' && imageBuild < STABLE_ABI_BUILD
    ? { minBuild: imageBuild, maxBuild: imageBuild }
    : { minBuild: imageBuild };
}

/** Whether a mount source is a named pipe. */
export function isNamedPipe(path: string | null | undefined): boolean {
  return /^\\\\\.\\pipe\\/i.test(path ?? '');
}

export const isolationOption = v.optional(v.picklist(['process', 'hyperv'], "must be 'process' or 'hyperv'"));
export const buildOption = v.pipe(
  satisfying(
    (value) => typeof value === 'string' || typeof value === 'number',
    'a Windows release or build, such as ltsc2022',
  ),
  parsedBy((value: string | number) => parseBuild(String(value))),
);
