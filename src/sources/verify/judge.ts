import type { Finding } from '../../image/finding.js';
import { normalizePlatform, type Platform } from '../../image/platform.js';
import { textIn } from '../../util/data.js';
import { printable } from '../../util/text.js';
import { type Chain, followChain, type Program } from './chain.js';
import { imageCommand } from './command.js';
import { ELF_ARCHITECTURES } from './elf.js';
import type { FileTree } from './file-tree.js';

/** Programs that every host of an architecture runs, beside its own. */
const ALSO_RUNS = new Map([['amd64', ['386', 'amd64p32']]]);
/** Programs that some of its hosts run. */
const MAY_RUN = new Map([
  ['arm64', ['arm']],
  ['mips64', ['mips']],
  ['mips64le', ['mipsle']],
  ['ppc64', ['ppc']],
  ['s390x', ['s390']],
]);

/** One entry of an image. */
export interface Subject {
  label: Platform;
  /** A single manifest is pulled by every host, so it can move to another architecture. */
  isSingle: boolean;
  /** Parsed JSON. */
  config: unknown;
}

/**
 * Compares the programs that an entry starts with its label.
 * @throws {@link MoreNeeded}
 */
export function judge(files: FileTree, subject: Subject): Finding {
  const { label, isSingle } = subject;
  const host = label.architecture;
  if (!ELF_ARCHITECTURES.has(host)) return { verdict: 'unknown', reason: `we do not know the programs of ${host}` };
  const isWrong = ({ architecture, doubt }: Program): boolean =>
    !doubt && !runs(host, architecture) && !MAY_RUN.get(host)?.includes(architecture);
  const chain = followChain(files, imageCommand(subject.config), (program) => !isSingle && isWrong(program));

  const wrong = chain.programs.find(isWrong);
  if (wrong) {
    const runsOn = isSingle ? agreedArchitecture(files, chain) : undefined;
    return { verdict: 'wrong', ...about(wrong), ...(runsOn && { runsOn }) };
  }
  const suspect = chain.programs.find(({ architecture }) => !runs(host, architecture));
  if (suspect) {
    return { verdict: 'suspect', ...about(suspect), reason: suspect.doubt ?? `some ${host} hosts can run it` };
  }
  const last = chain.programs.at(-1);
  const config = chain.gap !== undefined || chain.endsInScript ? disagreement(subject) : {};
  if (chain.gap === undefined && last) return { verdict: 'right', ...about(last), ...config };
  return { verdict: 'unknown', reason: chain.gap ?? 'it starts no program', ...config };
}

function runs(host: string, program: string): boolean {
  return host === program || (ALSO_RUNS.get(host)?.includes(program) ?? false);
}

function about({ path, architecture, startedBy }: Program): Pick<Finding, 'file' | 'architecture' | 'startedBy'> {
  return { file: path, architecture, startedBy };
}

/** The architecture that runs every program of the chain and each one's loader, if there is one. */
function agreedArchitecture(files: FileTree, { programs, gap }: Chain): string | undefined {
  if (gap !== undefined) return undefined;
  const certain = programs.filter(({ doubt }) => !doubt);
  const all = certain.map(({ architecture }) => architecture);
  const agreed = all.find((host) => all.every((program) => runs(host, program)));
  const loads = ({ architecture, loader }: Program): boolean =>
    loader === '' || (loader !== undefined && files.file(loader)?.architecture === architecture);
  return agreed && certain.every(loads) ? agreed : undefined;
}

function disagreement({ label, config }: Subject): Pick<Finding, 'configPlatform'> {
  const [os, architecture] = [textIn(config, ['os']), textIn(config, ['architecture'])];
  if (!os || !architecture) return {};
  const own = normalizePlatform({ os, architecture });
  const agrees = own.os === label.os && runs(label.architecture, own.architecture);
  return agrees ? {} : { configPlatform: printable(`${own.os}/${own.architecture}`) };
}
