import { medianOf, ms, ratio, worstOf } from '../report.js';

const PACKAGE = new URL('../../../dist/index.js', import.meta.url).href;

export function trials() {
  return [
    { args: { specifier: PACKAGE, expected: 'placeService' } },
    { args: { specifier: 'undici', expected: 'request' } },
  ];
}

export async function measure({ specifier, expected }) {
  const start = performance.now();
  const module = await import(specifier);
  const elapsed = performance.now() - start;
  if (typeof module[expected] !== 'function') throw new Error(`${specifier} does not export ${expected}.`);

  // A debugger is told of every script that was loaded before it came.
  const session = new (await import('node:inspector')).Session();
  const scripts = [];
  session.connect();
  session.on('Debugger.scriptParsed', ({ params }) => scripts.push(params.url));
  session.post('Debugger.enable');
  session.disconnect();
  if (!scripts.some((url) => url.endsWith('/index.js'))) throw new Error('The debugger listed no scripts.');
  return { ms: elapsed, eager: scripts.filter((url) => /\/node_modules\/(?:yaml|tar)\//.test(url)).length };
}

export function rows([ours, undici]) {
  const [time, reference, eager] = [medianOf(ours), medianOf(undici), worstOf(ours, 'eager')];
  return [
    [
      'Importing the package',
      'Within 1.25x of undici; no yaml or tar',
      `${ratio(time / reference)}: ${ms(time)} against ${ms(reference)}; ${eager} of their files`,
      time / reference <= 1.25 && eager === 0,
    ],
  ];
}
