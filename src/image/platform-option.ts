import * as v from 'valibot';
import { parsedBy } from '../util/options.js';
import { parsePlatformPattern } from './platform.js';

const PLATFORM_LIST = 'must be a list of at least one platform, such as ["linux/amd64"]';
export const platformsSchema = v.array(parsedBy(parsePlatformPattern), PLATFORM_LIST);
export const somePlatformsSchema = v.pipe(platformsSchema, v.nonEmpty(PLATFORM_LIST));
