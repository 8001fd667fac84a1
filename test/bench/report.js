export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

export const medianOf = (trial, key = 'ms') => median(trial.samples.map((sample) => sample[key]));

/** Counts and memory are judged by the worst sample. */
export const worstOf = (trial, key) => Math.max(...trial.samples.map((sample) => sample[key]));

export const number = (value, digits = 0) =>
  value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const ms = (value) => `${number(value)} ms`;
export const ratio = (value) => `${number(value, 2)}x`;
export const mib = (bytes) => `${number(bytes / 2 ** 20, 1)} MiB`;

export function table(head, rows) {
  const widths = head.map((title, at) => Math.max(title.length, 3, ...rows.map((row) => row[at].length)));
  const line = (cells) => `| ${cells.map((cell, at) => cell.padEnd(widths[at])).join(' | ')} |`;
  return [head, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

/** The row for a case that is measured at two sizes, the second ten times the first. */
export function growthRow(name, trials) {
  const [time, memory] = ['ms', 'maxRss'].map((key) => trials.map((trial) => medianOf(trial, key)));
  const growth = ([small, large]) => large / small;
  const measured = `time ${ratio(growth(time))}: ${time.map(ms).join(' and ')}; peak memory ${ratio(growth(memory))}`;
  return [name, 'Linear: at most 12x', measured, Math.max(growth(time), growth(memory)) <= 12];
}
