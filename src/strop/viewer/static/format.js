// Numbers and times in words. Unknown is a dash, never 0.
// Scores and money come from Python as text, so that their digits are the same everywhere.

export const UNKNOWN = "–";

const orUnknown = (write) => (value) => (value == null ? UNKNOWN : write(value));

export const count = orUnknown((value) => Math.round(value).toLocaleString("en-US"));

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** Three digits at most, as for tokens. */
export const brief = orUnknown((value) =>
  value
    .toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 })
    .replace("-", "−"),
);

/** A round number on an axis. */
export const tick = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 10 });

export const dollarTick = (value) => `$${tick(value)}`;

export const directed = (metric, higherIsBetter) =>
  metric + (higherIsBetter ? "" : ", lower is better");

export const percent = orUnknown((share) => `${Math.round(100 * share)}%`);

export const duration = orUnknown((ms) => {
  if (ms < 1000) return `${ms < 10 ? Number(ms.toFixed(1)) : Math.round(ms)} ms`;
  return ms < 120_000 ? `${brief(ms / 1000)} s` : `${brief(ms / 60_000)} min`;
});

export function moment(iso) {
  const time = new Date(iso);
  if (Number.isNaN(time.getTime())) return iso;
  const year = time.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const parts = { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  return time.toLocaleString("en-US", { ...parts, hourCycle: "h23" });
}

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export const sentence = (text) =>
  `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;
