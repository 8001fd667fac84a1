// A Fargate task has one architecture, so a sidecar that lacks arm64 keeps the whole task on x86-64.
import type { RegisterTaskDefinitionRequest } from '@aws-sdk/client-ecs';
import { selectPlatform, type SelectPlatformOptions } from 'image-placement';

/** Gives a Linux task the best architecture that all of its images have, and pins each image. */
export async function withPlatform(
  task: RegisterTaskDefinitionRequest,
  options?: SelectPlatformOptions,
): Promise<RegisterTaskDefinitionRequest> {
  const containers = task.containerDefinitions ?? [];
  const names = containers.map(({ image = '' }) => image);
  const { platform, images } = await selectPlatform(names, ['linux/arm64', 'linux/amd64'], options);
  const cpuArchitecture = platform.architecture === 'arm64' ? 'ARM64' : 'X86_64';
  return {
    ...task,
    runtimePlatform: { operatingSystemFamily: 'LINUX', cpuArchitecture },
    containerDefinitions: containers.map((container) => ({ ...container, image: images.get(container.image ?? '') })),
  };
}
