import { PlacementError } from '../../errors.js';
import type { Layer, LayerReader } from '../../image/content.js';
import type { Finding } from '../../image/finding.js';
import { formatPlatform } from '../../image/platform.js';
import type { ImageManifest } from '../../image/source.js';
import type { Deadline } from '../../util/abort.js';
import { parseJson } from '../../util/text.js';
import type { Budget } from './budget.js';
import { readEntry, type VerifyContext } from './content.js';
import { FileTree, MoreNeeded } from './file-tree.js';
import { judge, type Subject } from './judge.js';
import type { LayerFile } from './layer-files.js';
import { scanLayer } from './layer.js';

/** We judge again whenever an awaited file arrives. The limit keeps a layer that repeats that file from being slow. */
const MAX_EARLY_JUDGEMENTS = 256;

export interface ProgramCheck {
  image: string;
  isSingle: boolean;
  context: VerifyContext;
  budget: Budget;
  deadline: Deadline;
}

/** Reads an entry's layers from the top, and only until its verdict is certain. */
export async function checkProgram(entry: ImageManifest, check: ProgramCheck): Promise<Finding> {
  const { image, isSingle, context, budget, deadline } = check;
  const { platform: label } = entry;
  budget.beginEntry(formatPlatform(label));
  const { config, layers } = await readEntry(context, entry, image, deadline);
  const subject = { label, isSingle, config: parseJson(config) };
  const files = new FileTree(layers.length);
  const unread = [...layers];

  for (let state = tryToJudge(files, subject); ; state = tryToJudge(files, subject)) {
    if (!(state instanceof MoreNeeded)) return state;
    const layer = unread.pop() as Layer;
    const waitedFor = state;
    let outcome = undefined as Finding | PlacementError | undefined;
    const read: LayerReader = async (chunks) => {
      const listing = new Listing(files, subject, budget, waitedFor);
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

function tryToJudge(files: FileTree, subject: Subject): Finding | MoreNeeded {
  try {
    return judge(files, subject);
  } catch (error) {
    if (error instanceof MoreNeeded) return error;
    throw error;
  }
}

/** Adds one layer's files to the tree, and judges again whenever the file that was missing arrives. */
class Listing {
  finding: Finding | undefined;
  #awaited: string | undefined;
  #judgements = 0;

  constructor(
    private readonly files: FileTree,
    private readonly subject: Subject,
    private readonly budget: Budget,
    { path }: MoreNeeded,
  ) {
    files.beginLayer();
    this.#awaited = path;
  }

  /** Returns true once the rest of the layer is not needed. */
  readonly add = ({ path, entry }: LayerFile): boolean => {
    const kept =
      entry === 'folder'
        ? ''
        : 'target' in entry
          ? entry.target
          : entry.type === 'file'
            ? (entry.interpreter ?? entry.loader)
            : '';
    this.budget.listed(this.files.add(path, entry) + Number(entry === 'folder'), path.length + (kept?.length ?? 0));
    if (this.#awaited === undefined || !`${path}/`.startsWith(`${this.#awaited}/`)) return false;
    const state = tryToJudge(this.files, this.subject);
    this.#judgements += 1;
    this.#awaited = state instanceof MoreNeeded && this.#judgements < MAX_EARLY_JUDGEMENTS ? state.path : undefined;
    // Only a layer that is read to its end and matches its digest can rule a platform out.
    if (!(state instanceof MoreNeeded) && state.verdict !== 'wrong') this.finding = state;
    return this.finding !== undefined;
  };
}
