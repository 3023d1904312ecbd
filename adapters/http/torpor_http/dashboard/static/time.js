// Times and durations in words. All are in milliseconds, and shown in the browser's zone.

const UNITS = [
  ["d", 86_400_000, "h", 3_600_000],
  ["h", 3_600_000, "m", 60_000],
  ["m", 60_000, "s", 1000],
];

/** A length of time, in its two largest units. */
export function span(length) {
  const ms = Math.max(length, 0);
  if (ms < 999.5) return `${Math.round(ms)}ms`;
  if (ms < 9950) return `${Number((ms / 1000).toFixed(1))}s`;
  for (const [large, size, small, step] of UNITS) {
    if (ms < size - 500) continue;
    const steps = Math.round(ms / step);
    const whole = Math.floor(steps / (size / step));
    const rest = steps % (size / step);
    return rest ? `${whole}${large} ${rest}${small}` : `${whole}${large}`;
  }
  return `${Math.round(ms / 1000)}s`;
}

export function relative(at) {
  const ahead = Math.round((at - Date.now()) / 1000) * 1000;
  if (ahead === 0) return "just now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const MINUTE = { ...CLOCK, month: "short", day: "numeric", timeZoneName: "short" };
const formatter = (options) => new Intl.DateTimeFormat(undefined, options);
const thisYear = formatter(MINUTE);
const anyYear = formatter({ ...MINUTE, year: "numeric" });

export const clock = formatter(CLOCK).format;
export const moment = (at) => (new Date(at).getFullYear() === new Date().getFullYear() ? thisYear : anyYear).format(at);
export const exact = formatter({ ...MINUTE, year: "numeric", second: "2-digit", fractionalSecondDigits: 3 }).format;
export const zone = () => thisYear.formatToParts(Date.now()).find(({ type }) => type === "timeZoneName").value;

/** The value of a `datetime-local` field. */
export function localInput(iso) {
  const at = new Date(iso);
  return Number.isNaN(at.getTime()) ? "" : new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}
