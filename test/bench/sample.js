// Takes one measurement in a fresh process. Imports nothing else, so that it can time imports too.
const { module, args } = JSON.parse(process.argv[2]);

/** What the server has seen since the last call. */
function counts() {
  return new Promise((resolve) => process.once('message', resolve).send({ type: 'counts' }));
}

const { measure } = await import(module);
const result = await measure(args, counts);
process.send({ type: 'result', result: { maxRss: 1024 * process.resourceUsage().maxRSS, ...result } }, () =>
  process.exit(),
);
