import { listIn, textIn } from '../../util/data.js';

/** One argument, and the field of the image's config that it came from. */
export interface Word {
  text: string;
  from: 'Entrypoint' | 'Cmd';
}

/** A program that is about to be started. */
export interface Command {
  words: readonly Word[];
  /** `PATH`, and the working folder. `undefined` if it depends on something that we cannot see. */
  searchPath: string | undefined;
  folder: string | undefined;
  /** Why the container might work even if this program cannot start. */
  doubt?: string | undefined;
}

/** What Docker and containerd use if the image sets none. */
const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** What a runtime starts for an image: its `Entrypoint` followed by its `Cmd`. */
export function imageCommand(config: unknown): Command {
  const texts = (field: string): string[] =>
    listIn(config, ['config', field]).filter((text) => typeof text === 'string');
  const words = (['Entrypoint', 'Cmd'] as const).flatMap((from) => {
    const given = texts(from);
    // `ENTRYPOINT [""]` is a common way to drop the base image's.
    return given.length === 1 && given[0] === '' ? [] : given.map((text) => ({ text, from }));
  });
  const searchPath = texts('Env')
    .findLast((text) => text.startsWith('PATH='))
    ?.slice('PATH='.length);
  return {
    words,
    searchPath: searchPath ?? DEFAULT_PATH,
    folder: `/${textIn(config, ['config', 'WorkingDir']) ?? ''}`,
  };
}

/** A path as the command sees it, made absolute. `..` stays, since what it means depends on links. */
export function inFolder({ folder }: Command, path: string): string | undefined {
  return path.startsWith('/') ? path : folder && `${folder}/${path}`;
}
