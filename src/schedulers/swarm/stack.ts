import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../../data.js';
import { type FieldPath, invalidSpec } from '../../errors.js';
import { escapeDollars, hasVariable, interpolate, unescapeDollars, type Variables } from '../../files/interpolate.js';
import type { Target } from '../../files/target.js';
import { isNamedPipe } from '../../platform/windows.js';
import { checked, listOf, text } from '../../schema.js';
import { quote } from '../../text.js';
import { type Change, valueAt, withValues } from '../../yaml/tree.js';
import { placeStackService, readServiceSettings, serviceImages } from './place-service.js';
import { RECORD_PATH } from './record.js';
import { CONSTRAINTS_PATH, IMAGE_PATH, isolationSchema } from './service.js';

// Between a service of a stack file and the ServiceSpec that Docker would make of it.

const RECORD_LABEL = String(RECORD_PATH.at(-1));
const CONSTRAINTS: FieldPath = ['deploy', 'placement', 'constraints'];
const LABELS: FieldPath = ['deploy', 'labels'];

const MODES: Fields = {
  '': 'Replicated',
  replicated: 'Replicated',
  global: 'Global',
  'replicated-job': 'ReplicatedJob',
  'global-job': 'GlobalJob',
};

/** `undefined` for a service with no image. Errors carry paths from the service. */
export function stackTarget(name: string, service: unknown, variables: Variables): Target | undefined {
  for (const path of [[], ['deploy'], ['deploy', 'placement']]) {
    if (!isFields(valueAt(service, path) ?? {})) throw invalidSpec(path, 'must be a mapping');
  }
  const read = (...path: FieldPath): string => {
    return interpolate(checked(text, valueAt(service, path) ?? '', path), variables, path);
  };
  const writtenImage = fieldOf(service, 'image');
  if (typeof writtenImage !== 'string' && !writtenImage) return undefined;
  const image = read('image');
  if (image === '') throw invalidSpec(['image'], 'is empty');
  const mode = fieldOf(MODES, read('deploy', 'mode'));
  if (typeof mode !== 'string') {
    throw invalidSpec(['deploy', 'mode'], 'must be replicated, global, replicated-job or global-job');
  }
  const written = checked(listOf(text), valueAt(service, CONSTRAINTS) ?? [], CONSTRAINTS);
  const constraints = written.map((original, at) => ({ original, expanded: read(...CONSTRAINTS, at) }));
  const labels = valueAt(service, LABELS) ?? {};
  const record = readRecord(labels);

  const spec = {
    Name: name,
    ...(record !== undefined && { Labels: { [RECORD_LABEL]: record } }),
    Mode: { [mode]: {} },
    TaskTemplate: {
      ContainerSpec: { Image: image, Isolation: read('isolation'), Mounts: readMounts(service, variables) },
      Placement: { Constraints: constraints.map(({ expanded }) => expanded) },
    },
  };
  checked(isolationSchema, spec.TaskTemplate.ContainerSpec.Isolation, ['isolation']);
  const isVariable = typeof writtenImage === 'string' && hasVariable(writtenImage);
  return {
    spec,
    findUses: serviceImages,
    variableImages: isVariable ? [image] : [],
    checkOptions: readServiceSettings,
    place: (options) => placeStackService(spec, options),
    valueFor(placed) {
      const newImage = valueAt(placed, IMAGE_PATH);
      const newConstraints = writeConstraints((valueAt(placed, CONSTRAINTS_PATH) ?? []) as string[], constraints);
      const newRecord = valueAt(placed, RECORD_PATH) as string | undefined;
      const changes: Change[] = [];
      if (!isVariable && newImage !== image) changes.push([['image'], newImage]);
      if (!sameValue(newConstraints, written)) changes.push([CONSTRAINTS, newConstraints]);
      if (newRecord !== record) changes.push([LABELS, writeRecord(labels, newRecord)]);
      return withoutEmptied(withValues(service, changes), changes);
    },
    fieldFor(path) {
      if (path[0] === 'Labels') return [...LABELS, RECORD_LABEL];
      if (path.includes('Constraints')) return [...CONSTRAINTS, ...path.slice(CONSTRAINTS_PATH.length)];
      return ['image'];
    },
  };
}

/** Only a named pipe matters, so a volume whose variables are unset is no reason to fail. */
function readMounts(service: unknown, variables: Variables): object[] {
  const lenient = (value: unknown): string => {
    try {
      return typeof value === 'string' ? interpolate(value, variables, []) : '';
    } catch {
      return '';
    }
  };
  const volumes = fieldOf(service, 'volumes');
  return (isList(volumes) ? volumes : []).flatMap((volume) => {
    const long = isFields(volume) ? volume : { source: volume };
    const Source = lenient(long.source);
    return lenient(long.type) === 'npipe' || isNamedPipe(Source) ? [{ Type: 'npipe', Source }] : [];
  });
}

function writeConstraints(
  placed: readonly string[],
  read: readonly { original: string; expanded: string }[],
): string[] {
  const spellings = new Map<string, string[]>();
  const kept = new Set(placed);
  read.forEach(({ original, expanded }, at) => {
    if (hasVariable(original) && !kept.has(expanded)) {
      throw invalidSpec(
        [...CONSTRAINTS, at],
        `becomes ${quote(expanded)}, which no Swarm node matches as it stands, and text with a variable is never ` +
          'rewritten. Write the constraint without a variable, or use the spelling that nodes report, such as x86_64',
      );
    }
    if (!spellings.get(expanded)?.push(original)) spellings.set(expanded, [original]);
  });
  return placed.map((constraint) => spellings.get(constraint)?.shift() ?? escapeDollars(constraint));
}

function isRecordItem(item: unknown): item is string {
  return typeof item === 'string' && item.startsWith(`${RECORD_LABEL}=`);
}

function readRecord(labels: unknown): unknown {
  if (!isList(labels) && !isFields(labels)) throw invalidSpec(LABELS, 'must be a list or a mapping');
  const stored = isList(labels) ? labels.findLast(isRecordItem)?.slice(RECORD_LABEL.length + 1) : labels[RECORD_LABEL];
  return typeof stored === 'string' ? unescapeDollars(stored) : (stored ?? undefined);
}

function writeRecord(labels: unknown, record: string | undefined): unknown {
  const stored = record && escapeDollars(record);
  if (!isList(labels)) return withValues(labels, [[[RECORD_LABEL], stored]]);
  const items = stored === undefined ? [] : [`${RECORD_LABEL}=${stored}`];
  const at = labels.findLastIndex(isRecordItem);
  return at < 0 ? [...labels, ...items] : labels.toSpliced(at, 1, ...items);
}

/** Takes away each list or mapping that the changes left empty, so that undoing a placement leaves no husk. */
function withoutEmptied(service: unknown, changes: readonly Change[]): unknown {
  let result = service;
  for (const [path] of changes) {
    for (let length = path.length; length > 0; length -= 1) {
      const value = valueAt(result, path.slice(0, length));
      const isEmpty = isList(value) ? value.length === 0 : isFields(value) && keysOf(value).length === 0;
      if (isEmpty) result = withValues(result, [[path.slice(0, length), undefined]]);
    }
  }
  return result;
}
