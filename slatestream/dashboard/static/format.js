// Formatters for numbers and timestamps.

const createNumberFormatter = (options) => new Intl.NumberFormat("en", options).format;
const formatSignificant = createNumberFormatter({ maximumSignificantDigits: 3 });
const formatThreeDigits = createNumberFormatter({
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
const formatThreeDecimals = createNumberFormatter({
  minimumFractionDigits: 3,
  maximumFractionDigits: 3,
  signDisplay: "negative",
});
const formatCompact = createNumberFormatter({ notation: "compact", maximumSignificantDigits: 3 });
export const formatInteger = createNumberFormatter({ maximumFractionDigits: 0 });

function formatDuration(value) {
  if (value === 0) return "0";
  if (value < 1) return `${formatSignificant(value * 1e3)} ms`;
  if (value < 120) return `${formatSignificant(value)} s`;
  return value < 7200
    ? `${formatSignificant(value / 60)} min`
    : `${formatSignificant(value / 3600)} h`;
}

const formatBytes = (value) =>
  value < 1e9 ? `${formatSignificant(value / 1e6)} MB` : `${formatSignificant(value / 1e9)} GB`;
const formatPercentage = (value) => (value * 100).toFixed(value && Math.abs(value) < 0.01 ? 2 : 1);

export const addSign = (text) => (text.startsWith("-") ? `−${text.slice(1)}` : `+${text}`);

const METRIC_FORMATTERS = {
  percent: (value) => `${formatPercentage(value)}%`,
  points: (value) => `${formatPercentage(value)} points`,
  number: (value) => (Math.abs(value) < 1 ? formatThreeDecimals(value) : formatThreeDigits(value)),
  count: (value) =>
    value < 10
      ? formatSignificant(value)
      : value < 1e6
        ? formatInteger(value)
        : formatCompact(value),
  seconds: formatDuration,
  bytes: formatBytes,
};
const TICK_FORMATTERS = {
  ...METRIC_FORMATTERS,
  percent: (value) => `${formatSignificant(value * 100)}%`,
  points: (value) => formatSignificant(value * 100),
  number: formatSignificant,
  count: formatCompact,
};

/** Formats `value` in one of the glossary's formats. A null `value` gives a dash. */
export const formatMetric = (format, value) =>
  value == null ? "–" : METRIC_FORMATTERS[format](value);
export const formatTick = (format, value) => (value == null ? "" : TICK_FORMATTERS[format](value));

const createTimeFormatter = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (unixSeconds) => format(unixSeconds * 1000);
};
export const formatTime = createTimeFormatter({ timeStyle: "medium" });
export const formatHourMinute = createTimeFormatter({ timeStyle: "short" });
export const formatMonthDay = createTimeFormatter({ month: "short", day: "numeric" });
export const formatDate = createTimeFormatter({ dateStyle: "medium" });
export const formatDateTime = createTimeFormatter({ dateStyle: "medium", timeStyle: "short" });

/** Formats `count` followed by `noun`, which is pluralised unless `count` is 1. */
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
