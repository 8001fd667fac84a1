import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { resolveWith } from './shared.js';

const output = async (program, ...args) => (await promisify(execFile)(program, args, { encoding: 'buffer' })).stdout;

export function crane(host, names, concurrency) {
  const calls = {
    getManifest: ({ repository, tag }) => output('crane', 'manifest', `${host}/${repository}:${tag}`),
    getConfig: ({ repository }, digest) => output('crane', 'blob', `${host}/${repository}@${digest}`),
  };
  return resolveWith(calls, names, concurrency);
}

export function skopeo(host, names, concurrency) {
  const inspect = ({ repository, tag }, ...flags) =>
    output('skopeo', 'inspect', '--raw', ...flags, `docker://${host}/${repository}:${tag}`);
  return resolveWith({ getManifest: inspect, getConfig: (name) => inspect(name, '--config') }, names, concurrency);
}
