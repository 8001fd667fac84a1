import { PlacementError } from '../../errors.js';
import type { Layer, LayerReader } from '../../image/content.js';
import type { Finding } from '../../image/finding.js';
import { formatPlatform, normalizePlatform, type Platform } from '../../image/platform.js';
import type { ImageManifest, ResolvedImage } from '../../image/source.js';
import type { VerifySettings } from '../../image/verify-option.js';
import type { Deadline } from '../../util/abort.js';
import { textIn } from '../../util/data.js';
import { parseJson, printable, quote } from '../../util/text.js';
import { type Command, commandsStartedBy, imageCommand, absolutePath, type Word } from './command.js';
import { readEntry, type VerifyContext } from './context.js';
import { ELF_ARCHITECTURES } from './elf.js';
import { FileTree, NeedsMoreLayers } from './file-tree.js';
import { Budget, type LayerFile, scanLayer } from './layer.js';

// Finds the programs that an entry starts, without running any, and judges whether they fit its platform.

/**
 * Each arrival of an awaited file triggers a judgement. This limit stops a layer that repeats the file from being slow.
 */
const MAX_EARLY_JUDGEMENTS = 256;
const MAX_STEPS = 32;
const MAX_SEARCH_FOLDERS = 64;

/** Other architectures whose programs run on every CPU of an architecture. */
const ALSO_RUNS = new Map([['amd64', ['386', 'amd64p32']]]);
/** Other architectures whose programs run on only some of its CPUs. */
const MAY_RUN = new Map([
  ['arm64', ['arm']],
  ['mips64', ['mips']],
  ['mips64le', ['mipsle']],
  ['ppc64', ['ppc']],
  ['s390x', ['s390']],
]);

interface ProgramCheck {
  image: string;
  isSingle: boolean;
  context: VerifyContext;
  budget: Budget;
  deadline: Deadline;
}

/** Makes the function that checks each entry of one image. The entries share one budget. */
export function programChecker(
  { reference: image, kind }: ResolvedImage,
  context: VerifyContext,
  settings: VerifySettings,
  deadline: Deadline,
): (entry: ImageManifest) => Promise<Finding> {
  const check = { image, isSingle: kind !== 'index', context, budget: new Budget(image, settings), deadline };
  return (entry) => checkProgram(entry, check);
}

/** Reads an entry's layers from the top, and only until its verdict is certain. */
async function checkProgram(entry: ImageManifest, check: ProgramCheck): Promise<Finding> {
  const { image, isSingle, context, budget, deadline } = check;
  const { platform: label } = entry;
  budget.beginEntry(formatPlatform(label));
  const { config, layers } = await readEntry(context, entry, image, deadline);
  const labelled = { label, isSingle, config: parseJson(config) };
  const files = new FileTree(layers.length);
  const unread = [...layers];

  for (let state = tryToJudge(files, labelled); ; state = tryToJudge(files, labelled)) {
    if (!(state instanceof NeedsMoreLayers)) return state;
    const layer = unread.pop() as Layer;
    const waitedFor = state;
    let outcome = undefined as Finding | PlacementError | undefined;
    const read: LayerReader = async (chunks) => {
      const listing = new LayerListing(files, labelled, budget, waitedFor);
      const scan = { image, architecture: label.architecture, budget, signal: deadline, visit: listing.add };
      try {
        if (await scanLayer(chunks, layer, scan)) files.finishLayer();
        outcome = listing.finding;
      } catch (error) {
        if (!(error instanceof PlacementError)) throw error;
        // A damaged layer is the same at every mirror, so the source must not see this error and try the next.
        outcome = error;
      }
    };
    await context.withStore(deadline, (store) => store.readLayer(layer, read));
    if (outcome instanceof PlacementError) throw outcome;
    if (outcome) return outcome;
  }
}

function tryToJudge(files: FileTree, labelled: LabelledEntry): Finding | NeedsMoreLayers {
  try {
    return judge(files, labelled);
  } catch (error) {
    if (error instanceof NeedsMoreLayers) return error;
    throw error;
  }
}

/** Adds one layer's files to the tree, and judges again whenever the file that was missing arrives. */
class LayerListing {
  finding: Finding | undefined;
  #awaited: string | undefined;
  #judgements = 0;

  constructor(
    private readonly files: FileTree,
    private readonly labelled: LabelledEntry,
    private readonly budget: Budget,
    { path }: NeedsMoreLayers,
  ) {
    files.beginLayer();
    this.#awaited = path;
  }

  /** Returns true once the rest of the layer is not needed. */
  readonly add = ({ path, entry }: LayerFile): boolean => {
    this.budget.listed(this.files.add(path, entry) + Number(entry === 'folder'), path.length + keptText(entry).length);
    if (this.#awaited === undefined || !`${path}/`.startsWith(`${this.#awaited}/`)) return false;
    const state = tryToJudge(this.files, this.labelled);
    this.#judgements += 1;
    this.#awaited =
      state instanceof NeedsMoreLayers && this.#judgements < MAX_EARLY_JUDGEMENTS ? state.path : undefined;
    // Only a layer that is read to its end and matches its digest can rule a platform out.
    if (!(state instanceof NeedsMoreLayers) && state.verdict !== 'wrong') this.finding = state;
    return this.finding !== undefined;
  };
}

/** The text, besides its path, that the file tree keeps for an entry. */
function keptText(entry: LayerFile['entry']): string {
  if (entry === 'folder' || entry.type === 'special') return '';
  return entry.type === 'file' ? (entry.interpreter ?? entry.loader ?? '') : entry.target;
}

/** An entry of an image, and the platform that it claims to be for. */
interface LabelledEntry {
  label: Platform;
  /** Every node pulls a single manifest, so it can be placed on the architecture that its programs are really for. */
  isSingle: boolean;
  /** Parsed JSON. */
  config: unknown;
}

/**
 * Compares the programs that an entry starts with its label.
 * @throws {@link NeedsMoreLayers}
 */
function judge(files: FileTree, labelled: LabelledEntry): Finding {
  const { label, isSingle } = labelled;
  const cpu = label.architecture;
  if (!ELF_ARCHITECTURES.has(cpu)) return { verdict: 'unknown', reason: `we do not know the programs of ${cpu}` };
  const isWrong = ({ architecture, doubt }: Program): boolean =>
    !doubt && !runs(cpu, architecture) && !MAY_RUN.get(cpu)?.includes(architecture);
  const chain = followChain(files, imageCommand(labelled.config), (program) => !isSingle && isWrong(program));

  const wrong = chain.programs.find(isWrong);
  if (wrong) {
    const runsOn = isSingle ? agreedArchitecture(files, chain) : undefined;
    return { verdict: 'wrong', ...findingFields(wrong), ...(runsOn && { runsOn }) };
  }
  const suspect = chain.programs.find(({ architecture }) => !runs(cpu, architecture));
  if (suspect) {
    return { verdict: 'suspect', ...findingFields(suspect), reason: suspect.doubt ?? `some ${cpu} hosts can run it` };
  }
  const last = chain.programs.at(-1);
  const config = chain.problem !== undefined || chain.endsInScript ? configMismatch(labelled) : {};
  if (chain.problem === undefined && last) return { verdict: 'right', ...findingFields(last), ...config };
  return { verdict: 'unknown', reason: chain.problem ?? 'it starts no program', ...config };
}

function runs(cpu: string, program: string): boolean {
  return cpu === program || (ALSO_RUNS.get(cpu)?.includes(program) ?? false);
}

function findingFields({
  path,
  architecture,
  startedBy,
}: Program): Pick<Finding, 'file' | 'architecture' | 'startedBy'> {
  return { file: path, architecture, startedBy };
}

/** The architecture that runs every program of the chain and each one's loader, if there is one. */
function agreedArchitecture(files: FileTree, { programs, problem }: Chain): string | undefined {
  if (problem !== undefined) return undefined;
  const certain = programs.filter(({ doubt }) => !doubt);
  const all = certain.map(({ architecture }) => architecture);
  const agreed = all.find((cpu) => all.every((program) => runs(cpu, program)));
  const loads = ({ architecture, loader }: Program): boolean =>
    loader === '' || (loader !== undefined && files.file(loader)?.architecture === architecture);
  return agreed && certain.every(loads) ? agreed : undefined;
}

function configMismatch({ label, config }: LabelledEntry): Pick<Finding, 'configPlatform'> {
  const [os, architecture] = [textIn(config, ['os']), textIn(config, ['architecture'])];
  if (!os || !architecture) return {};
  const own = normalizePlatform({ os, architecture });
  const agrees = own.os === label.os && runs(label.architecture, own.architecture);
  return agrees ? {} : { configPlatform: printable(`${own.os}/${own.architecture}`) };
}

/** An ELF program that the container starts. */
interface Program {
  path: string;
  architecture: string;
  /** The path of its loader, or '' if it is static. */
  loader: string | undefined;
  startedBy: Word['from'];
  /** Why the container might work even if this program cannot start. */
  doubt: string | undefined;
}

interface Chain {
  programs: Program[];
  /** Set if a program that must start was not found: the reason. */
  problem?: string | undefined;
  /** Set if a script or a wrapper may start something that we cannot see. */
  endsInScript: boolean;
}

/**
 * Lists the programs in the order that they start, until `isEnough` returns true for one.
 * @throws {@link NeedsMoreLayers}
 */
function followChain(files: FileTree, start: Command, isEnough: (program: Program) => boolean): Chain {
  const chain: Chain = { programs: [], endsInScript: false };
  const pending = [start];
  // An entry script usually ends by starting its arguments, which are the image's `Cmd`.
  const cmd = start.words.filter(({ from }) => from === 'Cmd');
  let hasFollowedCmd = cmd.length === 0;
  if (start.words.length === 0) return { ...chain, problem: 'it has no Entrypoint and no Cmd' };

  for (let step = 0; step < MAX_STEPS; step += 1) {
    if (pending.length === 0 && chain.endsInScript && !hasFollowedCmd) {
      pending.push({ ...start, words: cmd, doubt: 'its entry script may start something else' });
    }
    const command = pending.shift();
    const [name] = command?.words ?? [];
    if (!command || !name) return chain;
    hasFollowedCmd ||= name.from === 'Cmd';
    const file = findProgram(files, command, name.text);
    if (file?.architecture) {
      const { path, architecture, loader } = file;
      const program = { path, architecture, loader, startedBy: name.from, doubt: command.doubt };
      chain.programs.push(program);
      if (isEnough(program)) return chain;
      const started = commandsStartedBy(command);
      pending.unshift(...(started?.commands ?? []));
      chain.endsInScript ||= started?.complete === false;
    } else if (file?.interpreter !== undefined) {
      pending.unshift(interpreterCommand(command, name, file.interpreter));
      chain.endsInScript = true;
    } else if (command.doubt) chain.endsInScript = true;
    else chain.problem ??= whyNoProgram(command, name.text, file?.path);
  }
  return { ...chain, problem: 'its scripts and wrappers start each other in a loop' };
}

function whyNoProgram({ searchPath, folder }: Command, name: string, path: string | undefined): string {
  if (path !== undefined) return `${quote(path)} is neither a script nor a Linux program for a CPU that we know`;
  const hasUnknownFolder = name.includes('/')
    ? !name.startsWith('/') && folder === undefined
    : searchPath === undefined;
  return `${quote(name)} ${hasUnknownFolder ? 'is looked for in a folder that we cannot work out' : 'was not found in its layers'}`;
}

function findProgram(files: FileTree, command: Command, name: string): ReturnType<FileTree['file']> {
  const at = (path: string): ReturnType<FileTree['file']> => {
    const absolute = absolutePath(command, path);
    return absolute === undefined ? undefined : files.file(absolute);
  };
  if (name.includes('/')) return at(name);
  if (name.startsWith('-')) return undefined;
  for (const folder of command.searchPath?.split(':', MAX_SEARCH_FOLDERS) ?? []) {
    const file = at(`${folder || '.'}/${name}`);
    if (file?.executable) return file;
  }
  return undefined;
}

/** What Linux starts for a script: the interpreter, with at most one argument, and then the script. */
function interpreterCommand(command: Command, script: Word, line: string): Command {
  const [, path = '', argument = ''] = /^[ \t]*([^ \t]*)[ \t]*(.*?)[ \t]*$/s.exec(line) ?? [];
  const own = [path.includes('/') ? path : `./${path}`, argument].filter(Boolean);
  return { ...command, words: [...own.map((text) => ({ ...script, text })), ...command.words] };
}
