// Numbers and times in words. Time is the server's, since a browser may be on another host.

let skew = 0;

export const setClock = (seconds) => (skew = seconds - Date.now() / 1000);
export const now = () => Date.now() / 1000 + skew;

export const number = (value) => value.toLocaleString("en");
export const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
export const label = (name) => sentence(name.toLowerCase().replace("_", " "));

export const plural = (count, noun, nouns = `${noun}s`) => `${number(count)} ${count === 1 ? noun : nouns}`;

// Colours and cursor movements, also as JSON spells them, then titles and hyperlinks.
const ESCAPE_CODES = /(?:\x1b|\\u001b)(?:\[[0-?]*[ -/]*[@-~]|\(B)|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)/g;

/** A program's output without its terminal codes. A line that was redrawn shows its last state. */
export function plain(output) {
  const lastState = (line) => line.split("\r").findLast(Boolean) ?? "";
  return output.replace(ESCAPE_CODES, "").split("\n").map(lastState).join("\n");
}

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  const [size, unit] = UNITS.find(([size]) => seconds >= size);
  const amount = seconds / size;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`;
}

export function ago(moment) {
  const seconds = now() - moment;
  if (Math.abs(seconds) < 5) return "just now";
  const [size, unit] = UNITS.find(([size]) => Math.abs(seconds) >= size);
  const words = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `${words} ago` : `in ${words}`;
}

const clock = new Intl.DateTimeFormat([], { timeStyle: "short", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

export const timeOfDay = (moment) => clock.format(moment * 1000);
export const date = (moment) => (Math.abs(moment) < 8e12 ? calendar.format(moment * 1000) : "");

export const money = (cost) =>
  cost.toLocaleString(
    "en",
    cost >= 1 || !cost
      ? { minimumFractionDigits: 2, maximumFractionDigits: 2 }
      : { maximumSignificantDigits: 2 },
  );
