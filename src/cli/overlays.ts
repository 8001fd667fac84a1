import { basename, dirname, extname, resolve } from 'node:path';
import type { CallSettings } from '../api/options.js';
import { collectErrors, isOutage, PlacementError } from '../errors.js';
import { DeploymentFile } from '../files/deployment-file.js';
import { lineOf, locateError, locateWarning, type Placeable } from '../files/located.js';
import type { FileOutcome, FileResult } from '../files/placing.js';
import { splitLocation } from '../files/yaml/source-text.js';
import { resolved, type YamlNode } from '../files/yaml/tree.js';
import { fleetRanges, rangesInFleet } from '../image/fleet.js';
import { ANY_PLATFORM, describeRanges, intersect, type PlatformSet, subtract } from '../image/platform-set.js';
import { withoutLogin } from '../image/reference.js';
import { narrowedBy } from '../placement/settings.js';
import { withImpliedFields } from '../schedulers/detect.js';
import { findUnits, settingsFor } from '../schedulers/pipeline.js';
import { cached, fieldOf, groupBy, sameValue, textIn, unique } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { listSome } from '../util/text.js';
import type { Input } from './input.js';
import type { Built, Kustomizations } from './kustomization.js';
import { imagesIn } from './kustomize-edits.js';
import type { Patchable } from './patches.js';
import { type Report, titleAt } from './report.js';

// An overlay is a file that is merged over another one before it is deployed: a second stack file, or a kustomization.
// If it replaces an image, the rules in its base apply to an image that they were not written for.

const USE_KUSTOMIZE =
  'Place what Kustomize builds, with `image-placement kustomize` or `kustomize build | image-placement place -`';
const MERGE_FIRST =
  'Merge the files first, with `docker stack config` or `docker compose config`, and pipe that to `image-placement place -`';

interface ReadFile {
  input: Input;
  file: DeploymentFile;
}

type Outcomes = ReadonlyMap<DeploymentFile, FileOutcome>;

function resultsOf(outcomes: Outcomes): Map<Placeable, FileResult> {
  const all = [...outcomes.values()].flatMap(({ results }) => [...results]);
  return new Map(all.map(([{ placeable }, result]) => [placeable, result]));
}

/** A result has its variables expanded, and a patch must leave them as they are written. */
function withVariables({ object, uses, variableImages }: Placeable, placed: object): object {
  const written = variableImages.length > 0 ? uses.map(({ path }) => ({ path, value: textIn(object, path) })) : [];
  return applyEdits(
    placed,
    written.filter(({ value }) => value?.includes('$')),
  );
}

/** Checks that what is written into a base is right for each of its overlays too. */
export class Overlays {
  /** For each workload whose images a kustomization changes, a file that holds it as it is built. */
  readonly #variants = new Map<Built, DeploymentFile>();
  /** The workloads that some kustomization builds with no change that we follow. */
  readonly #asWritten = new Set<Placeable>();
  readonly #fileOf: ReadonlyMap<Placeable, ReadFile>;

  private constructor(
    private readonly files: readonly ReadFile[],
    private readonly settings: CallSettings,
    private readonly report: Report,
  ) {
    this.#fileOf = new Map(files.flatMap((read) => read.file.placeables.map((one) => [one, read] as const)));
  }

  static async find(
    files: readonly ReadFile[],
    kustomizations: Kustomizations | undefined,
    settings: CallSettings,
    report: Report,
    followsPatches = false,
  ): Promise<Overlays> {
    const overlays = new Overlays(files, settings, report);
    const workloads = files.map(({ input, file }) => ({ path: input.path, placeables: file.placeables }));
    const seen = new Set<string>();
    for (const built of (await kustomizations?.build(workloads)) ?? []) {
      const { placeable, object, changedBy, doubtedBy } = built;
      const isAsWritten = followsPatches
        ? sameValue(object, placeable.object)
        : sameValue(imagesIn(object), imagesIn(placeable.object));
      if (doubtedBy ?? isAsWritten) overlays.#asWritten.add(placeable);
      if (!doubtedBy && isAsWritten) continue;
      // Several overlays may inherit the same change.
      const key = JSON.stringify([placeable.source.filename, lineOf(placeable), doubtedBy ?? changedBy, object]);
      if (seen.size < seen.add(key).size) await overlays.#add(built);
    }
    return overlays;
  }

  /** They must be placed in the same batch as the real files. */
  get variants(): DeploymentFile[] {
    return [...this.#variants.values()];
  }

  async #add(built: Built): Promise<void> {
    const { placeable, object, doubtedBy } = built;
    const { input, file } = this.#fileOf.get(placeable) as ReadFile;
    if (doubtedBy) {
      const message = `${doubtedBy} may replace its images, in a way that cannot be checked. ${USE_KUSTOMIZE}.`;
      this.report.warn([locateWarning(placeable, { code: 'NOT_PLACED', message })], input.filename);
      return;
    }
    const needed = file.objects.filter((one) => ['Secret', 'RuntimeClass'].includes(textIn(one, ['kind']) ?? ''));
    const text = JSON.stringify([object, ...needed]);
    this.#variants.set(built, await DeploymentFile.readAll(text, { ...this.settings, filename: '' }));
  }

  /** Every object as it is deployed, for patches that go on top of the kustomizations. Reports those that cannot be placed. */
  patchables(outcomes: Outcomes): Patchable[] {
    const results = resultsOf(outcomes);
    const variants = new Map<Placeable, Placeable[]>();
    for (const [{ placeable, changedBy = 'A kustomization' }, variant] of this.#variants) {
      cached(variants, placeable, () => (this.#asWritten.has(placeable) ? [placeable] : [])).push(
        ...variant.placeables,
      );
      for (const { message } of outcomes.get(variant)?.errors ?? [])
        this.#fail(placeable, `${changedBy} changes it, and then it cannot be placed. ${splitLocation(message).text}`);
    }
    return this.files.flatMap(({ input, file }) => {
      const placed = new Set(file.placeables.map(({ object }) => object));
      const others = file.objects.flatMap((object) => (placed.has(object) ? [] : { title: '', object }));
      const own = file.placeables.flatMap((base) =>
        (variants.get(base) ?? [base]).map((one) => {
          const result = results.get(one);
          const object = result?.changed ? withVariables(one, result.spec) : undefined;
          const title = titleAt(input.filename, { line: lineOf(base), kind: base.kind, name: result?.name });
          return { title, object: withImpliedFields(one), placed: object && withImpliedFields({ ...one, object }) };
        }),
      );
      return [...own, ...others];
    });
  }

  /** Reports each overlay that the placed base would break. */
  check(outcomes: Outcomes): void {
    const stacks = stackOverlays(this.files);
    if (stacks.length + this.#variants.size === 0) return;
    const results = resultsOf(outcomes);
    for (const [built, variant] of this.#variants) {
      const { placeable, changedBy = '' } = built;
      const own = outcomes.get((this.#fileOf.get(placeable) as ReadFile).file) as FileOutcome;
      const problem = this.#kustomizeProblem(built, results.get(placeable), own, outcomes.get(variant) as FileOutcome);
      const added = variant.uses.filter(({ image }) => !placeable.uses.some((use) => use.image === image));
      const images = added.length > 0 ? ` to ${listSome(unique(added.map(({ image }) => withoutLogin(image))))}` : '';
      if (problem) this.#fail(placeable, `${changedBy} changes its images${images}. ${problem} ${USE_KUSTOMIZE}.`);
    }
    for (const [base, overlay] of stacks) {
      const [below, { requirements } = {}] = [results.get(base), results.get(overlay)];
      if (!below || !requirements || dropsConstraints(overlay)) continue;
      // Docker joins the constraints of the two, so a node must pass both.
      const needed = rangesInFleet(requirements);
      const [allowed = ANY_PLATFORM] = this.#admitted(base, below.spec);
      const [allowedByUser = ANY_PLATFORM] = this.#admitted(base, below.spec, { withoutOurs: true });
      // If the user's own constraints clash already, the files cannot be meant to be merged.
      if (intersect(allowed, needed).length > 0 || intersect(allowedByUser, needed).length === 0) continue;
      this.#fail(
        overlay,
        `It needs ${describeRanges(needed)}, but ${base.source.filename ?? ''}:${lineOf(base)} would keep it on ${describeRanges(allowed)}, and Docker applies the constraints of both. ` +
          `${MERGE_FIRST}. If they are separate stacks, place them in separate runs.`,
      );
    }
  }

  #kustomizeProblem(
    { placeable, object, transforms }: Built,
    result: FileResult | undefined,
    base: FileOutcome,
    { placed, errors: [error] }: FileOutcome,
  ): string | undefined {
    if (!result) {
      const isReplaced = (name: string | undefined): boolean =>
        placeable.uses.some(({ image }) => image === name) && imagesIn(object).every(({ image }) => image !== name);
      const isPlaceholder = base.errors.some((one) => !isOutage(one) && isReplaced(one.image));
      return isPlaceholder ? 'The image that is written here cannot be placed.' : undefined;
    }
    if (error) return `That cannot be placed: ${splitLocation(error.message).text.replace(/^.*?: /, '')}`;
    const deployed = transforms.reduce((current: unknown, transform) => transform(current), result.spec);
    const right = placed.results.flatMap(({ spec }) => this.#admitted(placeable, spec));
    for (const [at, allowed] of this.#admitted(placeable, deployed).entries()) {
      // An overlay's own affinity replaces ours, and people seldom name Linux in one.
      const meant = allowed.map((range) => ({ ...range, os: range.os ?? 'linux' }));
      const wrong = right[at]?.reduce(subtract, meant) ?? [];
      if (allowed.length === 0) return 'With the rules that are written here, no node could run it.';
      if (wrong.length > 0)
        return `It then needs ${describeRanges(right[at] ?? [])}, but the rules that are written here would allow ${describeRanges(allowed)}.`;
    }
    return undefined;
  }

  /** The platforms that the rules of each service or pod in a spec allow. Without its record, ours count as the user's. */
  #admitted({ scheduler }: Placeable, spec: unknown, { withoutOurs = false } = {}): PlatformSet[] {
    const settings = settingsFor(scheduler, this.settings);
    const all = settings.fleet ? fleetRanges(settings.fleet) : ANY_PLATFORM;
    const read = (): PlatformSet[] =>
      findUnits(scheduler, spec, [], settings).map((unit) =>
        narrowedBy(scheduler.read(withoutOurs ? unit : { ...unit, record: undefined }, settings).restrictions, all),
      );
    // Kustomize or the cluster reports a patch that leaves the object malformed.
    return collectErrors([], read) ?? [];
  }

  #fail(placeable: Placeable, message: string): void {
    const hint = ' Remove any placement that an earlier --write left in the files.';
    const [unit] = findUnits(placeable.scheduler, placeable.spec, [], this.settings);
    const error = new PlacementError('INVALID_SPEC', message + (unit?.record ? hint : ''));
    this.report.fail(locateError(placeable, error), placeable.source.filename);
  }
}

/** A stack file, and its services that have an image. */
interface Stack {
  path: string;
  value: unknown;
  services: ReadonlyMap<unknown, Placeable>;
}

/** The services that Docker merges, each as a base and its overlay. */
function stackOverlays(files: readonly ReadFile[]): [base: Placeable, overlay: Placeable][] {
  const stacks = files.flatMap(({ input, file }): Stack | [] => {
    const services = new Map(file.placeables.filter(({ foreign }) => foreign).map((one) => [one.name, one]));
    return services.size > 0 ? { path: resolve(input.path), value: file.values[0], services } : [];
  });
  const byPath = new Map(stacks.map((stack) => [stack.path, stack]));
  const pairs: [Placeable | undefined, Placeable][] = [];
  for (const [folder, siblings] of groupBy(stacks, ({ path }) => dirname(path))) {
    const basesOf = baseFinder(siblings);
    for (const stack of siblings) {
      const bases = basesOf(stack);
      for (const [name, service] of stack.services) {
        for (const base of bases) pairs.push([base.services.get(name), service]);
        const parent = fieldOf(service.object, 'extends');
        const from = byPath.get(resolve(folder, textIn(parent, ['file']) ?? stack.path));
        if (parent) pairs.push([from?.services.get(fieldOf(parent, 'service') ?? parent), service]);
      }
    }
  }
  return pairs.flatMap(([base, overlay]) => (base ? [[base, overlay]] : []));
}

/** Only the command that deploys them says which files are merged, so this goes by their names and content. */
function baseFinder(siblings: readonly Stack[]): (overlay: Stack) => Stack[] {
  // `compose.prod` goes over `compose` and `compose.base`, and `prod` over `base`.
  const prefixOf = (stem: string): string => /^(|.*[-_.])(?:base|common)$/.exec(stem)?.[1] ?? `${stem}.`;
  const byPrefix = groupBy(siblings, (stack) => prefixOf(stemOf(stack)));
  const whole = siblings.filter((stack) => partialServices(stack).length === 0);
  return (overlay) => {
    const stem = stemOf(overlay);
    const prefixes = ['', ...[...stem.matchAll(/[-_.]/g)].map(({ index }) => stem.slice(0, index + 1))];
    const named = prefixes.flatMap((prefix) => byPrefix.get(prefix) ?? []).filter((base) => base !== overlay);
    const partial = partialServices(overlay);
    const completes = ({ services }: Stack): boolean => partial.every((name) => services.has(name));
    const project = textIn(overlay.value, ['name']);
    return (named.length > 0 || partial.length === 0 ? named : whole.filter(completes)).filter(
      ({ value }) => !project || (textIn(value, ['name']) ?? project) === project,
    );
  };
}

/** A file's name without its extension, and with one spelling for `docker-compose-prod` and `compose.prod`. */
function stemOf({ path }: Stack): string {
  return basename(path, extname(path)).replace(/^(?:docker-)?compose([-_.]|$)/, (_, mark) =>
    mark ? 'compose.' : 'compose',
  );
}

/** The services with nothing to run. They show that the file is merged over another. */
function partialServices({ value }: Stack): string[] {
  return Object.entries(fieldOf(value, 'services') ?? {}).flatMap(([name, service]) =>
    ['image', 'build', 'extends'].some((key) => fieldOf(service, key)) ? [] : name,
  );
}

/** With these tags, Compose drops the base's value in place of merging with it. */
function dropsConstraints({ document, path }: Placeable): boolean {
  let node: YamlNode | undefined = document.root;
  for (const key of [...path, 'deploy', 'placement', 'constraints']) {
    const parent: YamlNode | undefined = node && resolved(node);
    node = parent?.kind === 'map' ? parent.entriesByKey.get(String(key))?.node : undefined;
    if (node?.tag === '!override' || node?.tag === '!reset') return true;
  }
  return false;
}
