import { createHash } from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { invalidOption } from '../../errors.js';
import { type Environment, getIn, textIn } from '../../util/data.js';
import { parseJson, quote } from '../../util/text.js';
import { undefinedIfMissing } from '../archive/members.js';
import { dockerFolder } from '../config/paths.js';

/** Where a context of the Docker CLI says that its engine is. */
export interface DockerContext {
  host: string;
  /** The folder of its certificates, if the engine speaks TLS. */
  certificates: string | undefined;
  verifies: boolean;
}

/** The context that `docker` would use. `undefined` for the default one, which the environment describes. */
export async function currentContext(env: Environment): Promise<DockerContext | undefined> {
  const folder = dockerFolder(env);
  if (env.DOCKER_HOST || !folder) return undefined;
  const read = async (...path: string[]): Promise<unknown> => {
    const file = join(folder, ...path);
    // Falling back on the local engine could read the wrong cluster, so a damaged file is an error.
    const fail = (): never => {
      throw invalidOption(
        `${file} cannot be read as JSON, so Docker's context is not known. Repair it, or set DOCKER_HOST.`,
      );
    };
    const bytes = await readFile(file).catch(undefinedIfMissing).catch(fail);
    return bytes?.length ? (parseJson(bytes) ?? fail()) : undefined;
  };
  const name = env.DOCKER_CONTEXT || textIn(await read('config.json'), ['currentContext']);
  if (!name || name === 'default') return undefined;

  const id = createHash('sha256').update(name).digest('hex');
  const endpoint = getIn(await read('contexts', 'meta', id, 'meta.json'), ['Endpoints', 'docker']);
  const host = textIn(endpoint, ['Host']);
  if (!host) throw invalidOption(`Docker's context ${quote(name)} does not exist. Choose one with: docker context use`);
  const tls = join(folder, 'contexts', 'tls', id, 'docker');
  const verifies = getIn(endpoint, ['SkipTLSVerify']) !== true;
  const isSecure = !verifies || (await readdir(tls).catch(() => [])).length > 0;
  return { host, certificates: isSecure ? tls : undefined, verifies };
}
