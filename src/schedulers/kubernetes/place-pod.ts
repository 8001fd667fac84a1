import { isFields, sameValue } from '../../data.js';
import { invalidOption, isRecoverable, PlacementError, type Warning } from '../../errors.js';
import { getIn, textIn } from '../../paths.js';
import type { ImageUse } from '../../placement/decide.js';
import { identify, isSameImage, tryIdentify } from '../../placement/identity.js';
import { planPlacement, report, unseenLevels } from '../../placement/plan.js';
import { readSettings, type SchedulerTraits, type Settings } from '../../placement/settings.js';
import { ANY_HOST, platformsOfHosts } from '../../platform/hosts.js';
import type { Isolation } from '../../platform/windows.js';
import { quote } from '../../text.js';
import type { PlacementOptions, ResolvedImagesOption } from '../options.js';
import type { NodeRequirements, Placed } from '../result.js';
import { sameTerms } from './affinity.js';
import { type Pod, readPod } from './pod.js';
import {
  ASSUMED_PATH,
  type PodRecord,
  readPodRecord,
  recordedHosts,
  recordPath,
  rememberRecord,
  rememberRunning,
  usesOf,
} from './record.js';
import { podRestrictions, selectorRestriction } from './restrictions.js';
import {
  findRuntimeClass,
  type RuntimeClass,
  type RuntimeClassLike,
  unknownRuntimeClass,
  unpullableWarnings,
} from './runtime-class.js';
import { isEmptyTerm } from './selector.js';
import { undoPod } from './undo.js';
import { findWorkload, type Workload } from './workload.js';
import { editsFor, writePod } from './write-pod.js';

/**
 * How to place a Kubernetes workload.
 * @group Placing
 */
export interface WorkloadOptions<T> extends PlacementOptions {
  /**
   * The live object, for tools that build each update afresh. During an outage its placement and its pins are kept.
   * @defaultValue none
   */
  previous?: T | undefined;
  /**
   * The cluster's RuntimeClasses. A pod's class narrows its placement and sets its isolation.
   * @defaultValue none, so a pod's class is not taken into account, with a warning
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
}

export type SyncOptions = WorkloadOptions<unknown> & ResolvedImagesOption;

const LABEL_NAME = /^(?:[a-z0-9][a-z0-9.-]{0,252}\/)?[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?$/;
const LABEL_VALUE = /^(?:[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?)?$/;

const WORKLOAD: SchedulerTraits = {
  defaultPin: false,
  fallbackField: 'nodeSelector',
  readFallbackField(selector) {
    if (!isFields(selector)) throw invalidOption('Give an object of label names and values.');
    const labels = Object.entries(selector).map(([key, value]): [string, string] => {
      if (LABEL_NAME.test(key) && typeof value === 'string' && LABEL_VALUE.test(value)) return [key, value];
      throw invalidOption(`${quote(key)} is not a valid label name, or its value is not a valid label value.`);
    });
    return labels.length > 0 ? { nodeSelector: Object.fromEntries(labels) } : undefined;
  },
};

export function readWorkloadSettings(options: PlacementOptions): Settings {
  return readSettings(options, WORKLOAD);
}

/** An object that runs a pod, taken apart. */
interface Subject<T = unknown> {
  object: T;
  workload: Workload;
  current: Pod;
  /** With our earlier edits undone. */
  user: Pod;
  record: PodRecord | undefined;
  uses: ImageUse[];
}

interface Context {
  settings: Settings;
  runtimeClass: RuntimeClass | undefined;
  isolation: Isolation;
  requirements: Pick<NodeRequirements, 'runtimeClass'>;
  warnings: Warning[];
}

function readSubject<T>(object: T, workload: Workload, warnings: Warning[], path: string[] = []): Subject<T> {
  const current = readPod(object, workload, path);
  const record = readPodRecord(object, workload, warnings);
  return { object, workload, current, user: undoPod(current, record), record, uses: usesOf(current, record) };
}

export function placePod<T>(object: T, workload: Workload, options: SyncOptions): Placed<T> {
  const warnings: Warning[] = [];
  const subject = readSubject(object, workload, warnings);
  const settings = readWorkloadSettings(options);
  const previousWorkload = options.previous ? findWorkload(options.previous, ['previous']) : undefined;
  const previous = previousWorkload && readSubject(options.previous, previousWorkload, warnings, ['previous']);
  const runtimeClass = classOf(subject.current, options, warnings);
  const isolation = runtimeClass?.isolation ?? settings.isolation ?? 'process';
  const requirements = runtimeClass ? { runtimeClass: runtimeClass.scheduling } : {};
  const context = { settings, runtimeClass, isolation, requirements, warnings };

  const live = previous ?? (subject.record && getIn(object, ['metadata', 'uid']) ? subject : undefined);
  const kept = workload.isImmutable && live ? keepPlacement(subject, live, context) : undefined;
  try {
    const placed = placeAfresh(subject, previous, options, context);
    if (!kept || sameValue(kept.spec, placed.spec)) return placed;
    const imagesIn = (spec: T): string[] => readPod(spec, workload).slots.map(({ image }) => image);
    return settings.repin && !sameValue(imagesIn(placed.spec), imagesIn(kept.spec)) ? placed : kept;
  } catch (error) {
    if (kept && error instanceof PlacementError && mayBeSurvived(error, settings)) return keptDespite(kept, error);
    throw error;
  }
}

function mayBeSurvived(error: PlacementError, { fallbackFor }: Settings): boolean {
  if (error.code === 'NO_COMMON_PLATFORM') return true;
  return isRecoverable(error) && fallbackFor(error.image ?? '', error) !== 'reject';
}

function keptDespite<T>(kept: Placed<T>, error: PlacementError): Placed<T> {
  const message = `Placing it afresh would fail, so it keeps its previous placement. ${error.message}`;
  return {
    ...kept,
    images: kept.images.map((decision) => (decision.image === error.image ? { ...decision, error } : decision)),
    warnings: [...kept.warnings, { code: 'USED_PREVIOUS', message, ...(error.image && { image: error.image }) }],
  };
}

function classOf(
  { runtimeClassName: name }: Pod,
  { runtimeClasses }: SyncOptions,
  warnings: Warning[],
): RuntimeClass | undefined {
  if (!name) return undefined;
  const found = findRuntimeClass(name, runtimeClasses);
  if (!found) warnings.push(unknownRuntimeClass(name));
  return found;
}

function placeAfresh<T>(
  subject: Subject<T>,
  previous: Subject | undefined,
  { images }: SyncOptions,
  { settings, runtimeClass, isolation, requirements, warnings }: Context,
): Placed<T> {
  const { object, workload, user, record, uses } = subject;
  const running =
    previous && rememberRunning(previous.uses, rememberRecord(previous.object, previous.record, isolation));
  const classSelector = runtimeClass?.scheduling.nodeSelector;
  const plan = planPlacement({
    uses,
    answers: images,
    history: [...(running ?? []), ...rememberRecord(object, record, isolation)],
    settings,
    isolation,
    own: [
      ...podRestrictions(user),
      ...selectorRestriction(classSelector, `the RuntimeClass "${user.runtimeClassName ?? ''}"`),
    ],
    restrictionsOf: ({ nodeSelector }) => selectorRestriction(nodeSelector, "the fallback's nodeSelector"),
  });
  const edits = editsFor(plan, user, classSelector, settings.extraBuilds);
  const matchesNothing = edits.terms.length > 0 && edits.terms.every(isEmptyTerm);
  const message = "The pod's required node affinity has only empty terms, which match no node. Remove them.";
  return report(object, writePod(object, workload, subject, edits), plan, {
    warnings: [
      ...warnings,
      ...unseenLevels(plan.hosts, 'Kubernetes'),
      ...unpullableWarnings(plan),
      ...(matchesNothing ? [{ code: 'MATCHES_NO_NODE', message } as const] : []),
    ],
    requirements,
  });
}

/** The placement of a live Pod or Job, if the user has changed neither the images nor where it may run. */
function keepPlacement<T>(subject: Subject<T>, live: Subject, context: Context): Placed<T> | undefined {
  const { object, workload, uses, user } = subject;
  const running = live.uses.map(({ image, recordedTag }) => tryIdentify(image, recordedTag));
  const isSame = ({ image, recordedTag }: ImageUse, at: number): boolean =>
    running[at] !== undefined && isSameImage(identify(image, recordedTag), running[at]);
  // The API server adds a RuntimeClass's selector to a live Pod's.
  const isSelected = Object.entries(user.nodeSelector).every(
    ([key, value]) => live.current.nodeSelector[key] === value,
  );
  if (uses.length !== running.length || !uses.every(isSame)) return undefined;
  if (!isSelected || !sameTerms(user.terms, live.user.terms)) return undefined;

  const spec = writePod(object, workload, subject, {
    images: live.uses.map(({ image }) => image),
    alwaysPull: live.record?.alwaysPull ?? [],
    terms: live.current.terms,
    nodeSelector: live.record?.nodeSelector ?? {},
    record: textIn(live.object, recordPath(live.workload.metadataPath ?? [])) ?? '',
    assumed: textIn(live.object, ASSUMED_PATH) ?? '',
  });
  const hosts = live.record ? recordedHosts(live.record) : ANY_HOST;
  const message =
    'The placement of an existing Pod or Job cannot change, so it is kept. Create it anew to place it afresh.';
  return {
    spec,
    platforms: platformsOfHosts(hosts),
    images: uses.map(({ image }, at) => {
      const digest = running[at]?.digest;
      return { image, decidedBy: 'previous', ...(digest && { digest }) };
    }),
    warnings: [...context.warnings, { code: 'PLACEMENT_IMMUTABLE', message }],
    changed: spec !== object,
    requirements: {
      hosts: hosts.map((range) => ({ ...range })),
      isolation: context.isolation,
      ...context.requirements,
    },
  };
}
