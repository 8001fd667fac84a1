import { type Command, InvalidArgumentError } from 'commander';
import { withClient } from '../api/resolve.js';
import { bareHost } from '../util/address.js';
import { withDefaults } from '../util/data.js';
import { TAG_TTL_MS } from '../webhook/options.js';
import { jsonLog } from '../webhook/server/log.js';
import type { CertificateFiles } from '../webhook/server/serve.js';
import { withConfig } from './config.js';
import { commaList, duration, each, nonEmpty } from './flags.js';
import {
  addPlacementFlags,
  addSteeringFlags,
  type KubernetesFlags,
  type PlacementFlags,
  placementOptions,
} from './placement-flags.js';
import { addRegistryFlags, type RegistryFlags, registryOptions } from './sources.js';
import { type CommandContext, CommandError } from './terminal.js';

interface WebhookFlags extends PlacementFlags, KubernetesFlags, RegistryFlags {
  tlsCert?: string;
  tlsKey?: string;
  releaseHeld?: boolean;
  clientCa?: string;
  listen?: ListenAddress;
  deadline?: number;
  enforce?: boolean;
  pullSecrets?: boolean;
  trustNetworkPolicy?: boolean;
  serviceAccountDir?: string;
  allowHost?: string[];
}

interface ListenAddress {
  host: string | undefined;
  port: number;
}

/** How long the log gets to be written at the end. A reader that has stopped must not keep the process alive. */
const LAST_LINES_MS = 1000;
const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

const HELP = `
It answers a POST to any path, and GET /healthz and /metrics. It logs one JSON
line for each decision. In a pod that may list and patch pods, it holds those
whose images are not resolved by the deadline.
A tag is trusted for 30s unless --tag-ttl says otherwise.

Example:
  image-placement webhook --tls-cert tls.crt --tls-key tls.key`;

export function addWebhook(program: Command, context: CommandContext): void {
  const command = program
    .command('webhook')
    .description('place each new pod, as a Kubernetes admission webhook')
    .optionsGroup('Server:')
    .option('--tls-cert <file>', "the server's certificate; read again when it changes", nonEmpty)
    .option('--tls-key <file>', 'its private key', nonEmpty)
    .option('--client-ca <file>', 'take reviews only from clients that this authority has signed', nonEmpty)
    .option('--listen <[host:]port>', 'where to listen (default: 8443, on every address)', listenAddress)
    .option('--deadline <time>', 'how long a pod may wait (default: 3s)', duration)
    .option('--enforce', 'deny a pod that provably runs nowhere (the default)')
    .option('--no-enforce', 'admit such a pod, with a warning')
    .option('--pull-secrets', "read each pod's pull secrets; needs --client-ca or --trust-network-policy")
    .option('--trust-network-policy', 'say that a NetworkPolicy admits only the API server')
    .option('--service-account-dir <folder>', 'where its token and ca.crt are, if not in the usual place', nonEmpty)
    .option('--allow-host <host>', 'a loopback or link-local registry that pods may use; repeatable', each(commaList))
    .option('--release-held', 'serve nothing: release every held pod, and exit')
    .addHelpText('after', HELP)
    .action((flags: WebhookFlags) => webhook(flags, context));
  addPlacementFlags(command);
  addSteeringFlags(command.optionsGroup('Kubernetes:'));
  addRegistryFlags(command);
}

function listenAddress(text: string): ListenAddress {
  const [, host, port] = /^(?:(\[[\da-f:]+\]|[\w.-]*):)?(\d{1,5})$/i.exec(text) ?? [];
  if (!port || Number(port) > 65_535) throw new InvalidArgumentError('Write it like 8443 or 127.0.0.1:8443.');
  return { host: host ? bareHost(host) : undefined, port: Number(port) };
}

async function webhook(given: WebhookFlags, context: CommandContext): Promise<void> {
  const { terminal, signal, drainsItself } = context;
  const flags = await withConfig(given, context);
  if (flags.configured.sources?.some((entry) => entry !== 'registry')) {
    terminal.warn([
      { code: 'OPTION_IGNORED', message: 'The webhook asks only registries, so it does not use `sources`.' },
    ]);
  }
  const server = flags.releaseHeld ? undefined : serverOptions(flags);
  const { releaseHeldPods, runWebhook } = await import('../webhook/run.js');
  const options = { ...(await placementOptions(flags, context)), deadlineMs: flags.deadline, enforce: flags.enforce };
  const client = withDefaults(await registryOptions(flags, context), {
    cache: { tagTtlMs: TAG_TTL_MS },
    allowLocalHosts: false,
  });
  // Load the registry configuration now, so that a bad file stops start-up.
  if (client.registryConfig)
    await (await import('../sources/config/registry-config.js')).readRegistryConfigs([client.registryConfig].flat());
  const allowed = Object.fromEntries((flags.allowHost ?? []).map((host) => [host, {}]));

  await withClient({ ...client, hosts: { ...allowed, ...client.hosts } }, async (registry) => {
    const run = {
      options: { ...options, registry },
      accountDirectory: flags.serviceAccountDir ?? SERVICE_ACCOUNT,
      readsSecrets: flags.pullSecrets ?? false,
      log: jsonLog((line) => terminal.logLine(line)),
      reword: terminal.reword,
      signal,
    };
    if (!server) return releaseHeldPods(run);
    drainsItself();
    await runWebhook(run, server);
    setTimeout(() => process.exit(), LAST_LINES_MS).unref();
  });
}

function serverOptions(flags: WebhookFlags): ListenAddress & { files: CertificateFiles } {
  const { tlsCert: cert, tlsKey: key, clientCa, listen = { host: undefined, port: 8443 } } = flags;
  if (cert === undefined || key === undefined) throw new CommandError('--tls-cert and --tls-key are required.', 2);
  if (flags.pullSecrets && clientCa === undefined && !flags.trustNetworkPolicy) {
    const risk = "Any pod could send a review for another namespace, and learn about that namespace's images";
    throw new CommandError(
      `--pull-secrets needs --client-ca, or --trust-network-policy if a NetworkPolicy admits only the API server. ${risk}.`,
      2,
    );
  }
  return { ...listen, files: { cert, key, clientCa } };
}
