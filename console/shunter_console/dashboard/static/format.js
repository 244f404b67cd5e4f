// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const dateAndTime = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];

export const count = (n) => whole.format(n);
export const short = (n) => compact.format(n);
export const amount = (n) => (n >= 100 ? whole : rounded).format(n);
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clock = (ms) => timeOfDay.format(ms);
export const moment = (ms) => dateAndTime.format(ms);
export const words = (name) => name.replaceAll("_", " ");
export const percent = (fraction) => `${100 * Math.max(0, Math.min(1, fraction || 0))}%`;

export function bytes(size) {
  const power = Math.min(5, Math.floor(Math.log2(size || 1) / 10));
  return amount(size / 1024 ** power) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
}

export function duration(ms) {
  if (ms < 1000) return `${amount(Math.max(0, ms))}ms`;
  if (ms < 10_000) return `${Math.floor(ms / 100) / 10}s`;
  const index = UNITS.findIndex(([, size]) => ms >= size);
  const [[unit, size], lower] = UNITS.slice(index);
  const rest = lower && Math.floor((ms % size) / lower[1]);
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${lower[0]}` : ""}`;
}

export function relative(at, now) {
  const text = duration(Math.round(Math.abs(now - at) / 1000) * 1000);
  if (text === "0ms") return "now";
  return at < now ? `${text} ago` : `in ${text}`;
}
