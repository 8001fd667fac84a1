#!/usr/bin/env node
import { createRequire } from 'node:module';
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, CommanderError } from 'commander';
import { withoutLogin } from '../image/reference.js';
import { escapeControls } from '../util/text.js';
import { EVERY_CODE, FAIL_ON_WARNING } from './flag-names.js';
import { type CommandContext, exitCodeFor, FAILURE, inertText, Terminal, WIDTH, wrap, WRONG_USE } from './terminal.js';

const GRACE_MS = 1000;
const TERM_WIDTH = 28;

const HELP = `
Examples:
  image-placement inspect nginx:1.27
  image-placement place stack.yml | docker stack deploy -c - shop
  helm template . | image-placement place - | kubectl apply -f -
  image-placement audit --cluster kubernetes
  image-placement save -o bundle.tar -f stack.yml

Logins come from \`docker login\` or \`podman login\`.
Exit codes: 0 for success, 1 for a failure, 2 for wrong use, 130 after Ctrl-C.`;

type AddCommand = (program: Command, context: CommandContext) => void;

/** Each is loaded only if it is needed, since a pipeline pays for the start on every run. */
const SUBCOMMANDS: Readonly<Record<string, () => Promise<AddCommand>>> = {
  inspect: async () => (await import('./inspect.js')).addInspect,
  tags: async () => (await import('./tags.js')).addTags,
  place: async () => (await import('./place.js')).addPlace,
  audit: async () => (await import('./audit.js')).addAudit,
  save: async () => (await import('./save.js')).addSave,
  'post-render': async () => (await import('./filters.js')).addPostRender,
  kustomize: async () => (await import('./filters.js')).addKustomize,
  webhook: async () => (await import('./webhook.js')).addWebhook,
};

/** The help, and the suggestion after a typing error, need all of them. */
function subcommandsFor(first: string | undefined): Promise<AddCommand[]> {
  const all = Object.entries(SUBCOMMANDS);
  const named = all.filter(([name]) => name === first);
  const needed = named.length > 0 || first === '--version' ? named : all;
  return Promise.all(needed.map(([, load]) => load()));
}

async function run(args: readonly string[], context: CommandContext): Promise<void> {
  const { version } = createRequire(import.meta.url)('../../package.json') as { version: string };
  const program = new Command('image-placement')
    .description('Keep Swarm services and Kubernetes pods off the nodes that cannot run their images.')
    .version(version)
    .exitOverride()
    .configureHelp({ formatItem })
    .configureOutput({ outputError: (message, write) => write(withoutSecrets(message, args)) })
    .showHelpAfterError('Add --help to see the flags and examples.')
    .addHelpText('after', HELP);
  for (const add of await subcommandsFor(args[0])) add(program, context);
  await program.parseAsync(withExplicitCodes(args), { from: 'user' });
}

/** The flag's value is optional. Without this, `--fail-on-warning stack.yml` would take the file for a code. */
function withExplicitCodes(args: readonly string[]): string[] {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  const isBare = (at: number): boolean => at < end && !/^[A-Z][A-Z_,]*$/.test(args[at + 1] ?? '');
  return args.map((arg, at) => (arg === FAIL_ON_WARNING && isBare(at) ? `${arg}=${EVERY_CODE}` : arg));
}

/** commander stops wrapping if one flag is long. Here such a flag gets a line of its own. */
function formatItem(term: string, _termWidth: number, description: string): string {
  const indent = `\n${' '.repeat(TERM_WIDTH + 4)}`;
  const text = wrap(description, WIDTH - TERM_WIDTH - 4).replaceAll('\n', indent);
  return `  ${term.length > TERM_WIDTH ? term + indent : term.padEnd(TERM_WIDTH + 2)}${text}`;
}

/** commander's errors quote an argument, which may hold a password or a control character. */
function withoutSecrets(message: string, args: readonly string[]): string {
  const quoted = args.flatMap((arg) => [arg, arg.slice(arg.indexOf('=') + 1)]);
  const shown = quoted.reduce(
    (text, arg) => text.replaceAll(`'${arg}'`, () => `'${escapeControls(withoutLogin(arg))}'`),
    message,
  );
  return inertText(shown.replace(/(?<=unknown option '--[\w-]+)=.*'/, "'"));
}

/** The first signal aborts the work, so that it removes its temporary files. A second one ends the process. */
function abortOnSignals(): Pick<CommandContext, 'signal' | 'drainsItself' | 'withoutExit'> {
  const controller = new AbortController();
  let drains = false;
  let unfinished: Promise<unknown> = Promise.resolve();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    const exit = (): void => void unfinished.then(() => process.removeAllListeners(name).kill(process.pid, name));
    process.on(name, () => {
      if (controller.signal.aborted) {
        exit();
        return;
      }
      controller.abort();
      if (drains) return;
      process.exitCode = 128 + constants.signals[name];
      // A write to a full pipe, or a read from a named one, cannot be aborted.
      setTimeout(exit, GRACE_MS).unref();
    });
  }
  return {
    signal: controller.signal,
    drainsItself: () => (drains = true),
    withoutExit(work) {
      const running = work();
      // Work that was aborted rejects, and then gets a moment to end the process with its exit code.
      unfinished = running.catch(() => sleep(GRACE_MS, undefined, { ref: false }));
      return running;
    },
  };
}

async function main(): Promise<void> {
  const terminal = new Terminal(process.stdout, process.stderr);
  const signals = abortOnSignals();
  try {
    const markFailed = (exitCode = FAILURE): unknown => (process.exitCode ??= exitCode);
    await run(process.argv.slice(2), { terminal, ...signals, markFailed });
  } catch (error) {
    if (signals.signal.aborted) return;
    // commander has printed its own message.
    if (error instanceof CommanderError) return void (process.exitCode = error.exitCode === 0 ? 0 : WRONG_USE);
    terminal.fail(error);
    process.exitCode = exitCodeFor(error);
  } finally {
    terminal.clearProgress();
  }
}

void main();
