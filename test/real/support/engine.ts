import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import Docker from 'dockerode';
import { fromRoot, run, scratchDirectory, startDaemon } from './processes.js';

function emulated(qemu: string[], architecture: string, triplet: string) {
  const root = fromRoot(`.lab/${architecture}`);
  const libraries = `${root}/lib/${triplet}:${root}/usr/lib/${triplet}`;
  return [...qemu, '-L', root, '-E', `LD_LIBRARY_PATH=${libraries}`, `${root}/usr/sbin/dockerd`];
}

// By the architecture that each reports. The emulated ones are given tasks but cannot start containers.
const commands = {
  x86_64: ['dockerd'],
  i686: ['setarch', 'i686', 'dockerd'],
  aarch64: emulated(['qemu-aarch64-static'], 'arm64', 'aarch64-linux-gnu'),
  armv7l: emulated(['qemu-arm-static', '-cpu', 'cortex-a15'], 'armhf', 'arm-linux-gnueabihf'),
};
export type Machine = keyof typeof commands;

/** Many times what a step takes, and short enough that a hook has time to start again. */
export const START_STEP_MS = 60_000;

export interface Engine {
  docker: Docker;
  /** The value for DOCKER_HOST. */
  host: string;
  configFile: string;
  /** Runs the Docker CLI against this engine. */
  cli(args: string[], options?: Parameters<typeof run>[2]): Promise<string>;
  stop(): Promise<void>;
}

/** Starts a dockerd whose hostname is its architecture. `settings` are added to its daemon.json. */
export async function startEngine(machine: Machine, labels: string[] = [], settings: object = {}): Promise<Engine> {
  const directory = scratchDirectory(machine);
  const socketPath = join(directory, 'docker.sock');
  const host = `unix://${socketPath}`;
  const configFile = join(directory, 'daemon.json');
  const config = {
    hosts: [host],
    group: 'root',
    labels,
    'data-root': join(directory, 'data'),
    'deprecated-key-path': join(directory, 'key.json'),
    'storage-driver': 'vfs',
    'cgroup-parent': `/${process.env.LAB_CGROUP ?? 'image-placement'}`,
    'exec-opts': ['native.cgroupdriver=cgroupfs'],
    bridge: 'none',
    iptables: false,
    'ip-masq': false,
    'ip-forward': false,
    ...settings,
  };
  await writeFile(configFile, JSON.stringify(config));

  // containerd writes to /run and /opt. The PID namespace ends it and every container along with the engine,
  // and its first process is a shell, which reaps their orphans.
  const namespaces = ['--mount', '--uts', '--pid', '--mount-proc', '--kill-child'];
  const script = `busybox hostname ${machine} && mount -t tmpfs lab /run && mount -t tmpfs lab /opt && "$@"; exit`;
  const docker = new Docker({ socketPath });
  const daemon = await startDaemon(
    'unshare',
    [...namespaces, 'bash', '-c', script, 'bash', ...commands[machine], '--config-file', configFile],
    () => docker.ping(),
    START_STEP_MS,
  );
  return {
    docker,
    host,
    configFile,
    cli: (args, options) => run('docker', ['--host', host, ...args], options),
    stop: () => daemon.stop(),
  };
}
