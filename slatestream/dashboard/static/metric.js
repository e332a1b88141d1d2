// A card for one metric of the glossary: its current value, its help text and its chart.

import { Chart, EVENT_COUNT_AXIS, TIME_AXIS } from "./chart.js";
import { renderEmptyState, updateChildren, h } from "./dom.js";
import { formatMetric } from "./format.js";
import { getModelStyles } from "./models.js";

const MAX_STEPS_BETWEEN_POINTS = 5;

/** Returns a series key in the server's format, such as `hit_rate{model="trending"}`. */
export const buildSeriesKey = (name, label, value) =>
  label ? `${name}{${label}=${JSON.stringify(`${value}`)}}` : name;

/** Returns the metric `name` as {value, low, high}, or null if it is unknown. */
export function getEstimate(metrics, name, ...label) {
  const [value, low, high] = ["", "_low", "_high"].map(
    (suffix) => metrics[buildSeriesKey(name + suffix, ...label)],
  );
  return value == null ? null : { value, low, high };
}

/**
 * Renders a card with a chart. `getContent(feed)` returns {data, headline, note}, or null if there
 * is no data, in which case the card shows `emptyMessage`.
 */
export function renderChartCard(
  definition,
  { size = ".third", emptyMessage, height = 150, title = definition.label, getFootnote },
  getContent,
) {
  const chart = new Chart({ title, format: definition.format, unit: definition.unit, height });
  const [headline, footnote, placeholder] = [
    h("p.metric-value"),
    h("p.help"),
    renderEmptyState(emptyMessage ?? "Waiting for the first report."),
  ];
  const header = h("header", h("h2", title), headline, h("p.help", definition.help));
  return {
    element: h(
      `section.card${size}`,
      { ariaLabel: title },
      header,
      chart.element,
      placeholder,
      getFootnote && footnote,
    ),
    update(feed) {
      const content = getContent(feed);
      chart.element.hidden = !content;
      placeholder.hidden = !!content;
      updateChildren(headline, content?.headline, content?.note && h("small", content.note));
      updateChildren(footnote, getFootnote?.(feed.snapshot));
      if (content) chart.draw(content.data);
    },
  };
}

/**
 * Renders the metric `name` over time. `getLines(snapshot)` returns
 * [{label, colour, seriesLabel: [name, value]}], and the first line gives the headline value.
 */
export function renderMetricCard(feed, name, { getLines, showDrift, note, ...options } = {}) {
  const definition = feed.terms[name];
  return renderChartCard(definition, options, ({ snapshot }) => {
    const points = buildTimeline(feed);
    const getColumn = (series) => points.map(([, metrics]) => metrics[series] ?? null);
    const lineSpecs = getLines?.(snapshot) ?? [{ label: definition.label, colour: "accent" }];
    const series = lineSpecs.map(({ seriesLabel = [], ...line }) => {
      const [values, low, high] = ["", "_low", "_high"].map((suffix) =>
        getColumn(buildSeriesKey(name + suffix, ...seriesLabel)),
      );
      return { ...line, values, ...(low.some((value) => value != null) && { low, high }) };
    });
    const seriesWithData = series.filter(({ values }) => values.some((value) => value != null));
    if (!seriesWithData.length) return null;
    const current = getEstimate(snapshot.figures, name, ...(lineSpecs[0].seriesLabel ?? []));
    const margin =
      current?.low < current?.high &&
      `± ${formatMetric(definition.format, (current.high - current.low) / 2)}`;
    return {
      headline: formatMetric(definition.format, current?.value),
      note: note ?? margin,
      data: {
        axis: snapshot.mode === "replay" ? EVENT_COUNT_AXIS : TIME_AXIS,
        x: points.map(([at]) => at),
        series: seriesWithData,
        driftMarkers: showDrift ? (snapshot.details?.drifts ?? []) : [],
      },
    };
  });
}

export const getModelLines = ({ models }) =>
  getModelStyles(models).map((line) => ({ ...line, seriesLabel: ["model", line.model] }));

/** Returns the points of the selected range, with an empty point in each gap of server downtime. */
function buildTimeline({ points, snapshot, span, step }) {
  const currentPoint = [snapshot.at, snapshot.figures];
  const earlierPoints = points.filter(([at]) => at < snapshot.at);
  if (snapshot.mode === "replay")
    return [...earlierPoints, currentPoint].filter(([, metrics]) => metrics.scored_events);
  return [...earlierPoints.filter(([at]) => at >= snapshot.at - span), currentPoint].flatMap(
    (point, index, allPoints) =>
      index && point[0] - allPoints[index - 1][0] > MAX_STEPS_BETWEEN_POINTS * step
        ? [[allPoints[index - 1][0] + step, {}], point]
        : [point],
  );
}

/** Combines `components`, each with an `element` and an optional `update`, into one view. */
export const renderGrid = (...components) => ({
  element: h(
    ".grid",
    components.filter(Boolean).map((component) => component.element),
  ),
  update: (feed) => components.forEach((component) => component?.update?.(feed)),
});
