// What the left side of a constraint can name.

export const OS_KEY = 'node.platform.os';
export const ARCHITECTURE_KEY = 'node.platform.arch';
export const OS_VERSION_KEY = 'node.platform.os_version';
export const NODE_LABEL = 'node.labels.';
export const ENGINE_LABEL = 'engine.labels.';

const KNOWN_KEY = /^(?:node\.(?:id|hostname|ip|role|platform\.os|platform\.arch)|(?:node|engine)\.labels\..+)$/;

/** Swarm accepts any other key, and then matches no node. */
export function isKnownKey(key: string): boolean {
  return KNOWN_KEY.test(key);
}
