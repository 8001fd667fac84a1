// Lambda refuses an index, even one that wraps a single platform. It takes that platform's own manifest.
import type { UpdateFunctionCodeRequest } from '@aws-sdk/client-lambda';
import { selectPlatform, type SelectPlatformOptions } from 'image-placement';

/** The input of `UpdateFunctionCode`. `CreateFunction` takes the same `Architectures`, and `Code: { ImageUri }`. */
export async function functionCode(
  FunctionName: string,
  image: string,
  options?: SelectPlatformOptions,
): Promise<UpdateFunctionCodeRequest> {
  const { platform, images } = await selectPlatform([image], ['linux/arm64', 'linux/amd64'], options);
  const architecture = platform.architecture === 'arm64' ? 'arm64' : 'x86_64';
  return { FunctionName, ImageUri: images.get(image), Architectures: [architecture] };
}
