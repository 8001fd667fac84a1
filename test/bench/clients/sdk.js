import { RegistryClient, resolveImages } from '../../../dist/index.js';

export async function resolveAll(host, names, concurrency, verify) {
  const images = names.map(({ repository, tag }) => `${host}/${repository}:${tag}`);
  const options = concurrency ? { sources: [new RegistryClient({ concurrency })] } : {};
  return [...(await resolveImages(images, { ...options, verify })).values()];
}
