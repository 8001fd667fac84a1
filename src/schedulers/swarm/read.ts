import type { FieldPath, Warning } from '../../errors.js';
import { isSameReference } from '../../image/reference.js';
import { NAMED_PIPE_BUILD } from '../../image/windows.js';
import { restrictTo } from '../../placement/plan.js';
import { getIn } from '../../util/data.js';
import type { Reading, Unit } from '../scheduler.js';
import { frozen, saysSkip, unlessInvalid } from '../unit.js';
import type { Constraint } from './constraint.js';
import { platformsRestriction, userPlatforms } from './existing-platforms.js';
import { platformText } from './machines.js';
import { readServiceRecord, serviceHistory, type ServiceRecord, undoConstraints } from './record.js';
import { CONSTRAINTS_PATH, readService, type Service } from './service.js';
import type { ServiceSettings } from './settings.js';
import { constraintRestrictions, readConstraint } from './user-constraints.js';

export interface ServiceUnit extends Unit {
  service: Service;
  record: ServiceRecord | undefined;
}

export interface ServiceReading extends Reading {
  service: Service;
  record: ServiceRecord | undefined;
  settings: ServiceSettings;
  /** The constraints and the `Platforms` that the user wrote. */
  user: Constraint[];
  ownPlatforms: readonly string[];
}

const NAMED_PIPE = restrictTo([{ os: 'windows', minBuild: NAMED_PIPE_BUILD }], () => 'the named-pipe mount');

export const SKIP_LABEL = 'image-placement.skip';

export function isServiceSkipped(spec: unknown): boolean {
  return saysSkip(getIn(spec, ['Labels', SKIP_LABEL]));
}

export function findServices(spec: unknown, at: FieldPath): ServiceUnit[] {
  if (!isServiceSkipped(spec)) return [findService(spec, at)];
  return unlessInvalid(() => [findService(spec, at)]).map((unit) => frozen(unit, serviceHistory(unit.record)));
}

function findService(spec: unknown, at: FieldPath): ServiceUnit {
  const service = readService(spec, at);
  const { image, imagePath: path, replaces } = service;
  const warnings: Warning[] = [];
  const record = image ? readServiceRecord(spec, warnings) : undefined;
  const recordedTag = isSameReference(record?.image, image) ? record?.tag : undefined;
  return { service, record, warnings, uses: image ? [{ image, path, recordedTag, replaces }] : [] };
}

export function readServiceUnit({ service, record }: ServiceUnit, settings: ServiceSettings): ServiceReading {
  const user = undoConstraints(service.constraints, record).map(({ text, at }) =>
    readConstraint(text, [...CONSTRAINTS_PATH, at]),
  );
  const ownPlatforms = settings.existingPlatforms === 'replace' ? [] : userPlatforms(service, record);
  const restrictions = [
    ...constraintRestrictions(user, settings.buildLabel),
    ...(service.mountsNamedPipe ? [NAMED_PIPE] : []),
    ...(ownPlatforms.length > 0 ? [platformsRestriction(ownPlatforms)] : []),
  ];
  const isolation = service.isolation ?? settings.isolation ?? 'process';
  const hasPlatformsToReplace = !record && ownPlatforms.length === 0 && service.platforms.length > 0;
  const replaced = hasPlatformsToReplace ? [platformsRestriction(service.platforms.map(platformText))] : [];
  return { service, record, settings, user, ownPlatforms, restrictions, replaced, isolation, warnings: [] };
}
