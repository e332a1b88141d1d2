// A uPlot chart with labelled axes, confidence bands, drift markers and a keyboard cursor.

import { updateChildren, h, renderLegend } from "./dom.js";
import {
  formatTime,
  formatMonthDay,
  formatHourMinute,
  formatDateTime,
  formatMetric,
  formatTick,
  formatInteger,
} from "./format.js";
import { resolveColour, themeEvents } from "./theme.js";

const SECONDS_PER_DAY = 86400;
const INTEGER_INCREMENTS = Array.from({ length: 12 }, (_, power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
).flat();

export const TIME_AXIS = {
  label: "local time",
  time: true,
  tickIncrements: [1, 60]
    .flatMap((unit) => [1, 2, 5, 10, 15, 30].map((n) => n * unit))
    .concat([1, 3, 6, 12, 24, 48, 120, 240, 480].map((hours) => hours * 3600)),
  formatTick: (at, step) =>
    (step < 60 ? formatTime : step < SECONDS_PER_DAY ? formatHourMinute : formatMonthDay)(at),
  formatCursor: (at) =>
    (Date.now() / 1000 - at < SECONDS_PER_DAY / 2 ? formatTime : formatDateTime)(at),
};
export const EVENT_COUNT_AXIS = {
  label: "events replayed",
  tickIncrements: INTEGER_INCREMENTS,
  formatTick: (at) => formatTick("count", at),
  formatCursor: (at) => `after ${formatInteger(at)} events`,
};
export const POSITION_AXIS = {
  label: "position on the slate",
  tickIncrements: INTEGER_INCREMENTS,
  minTickSpacing: 20,
  margin: 0.6,
  formatTick: formatInteger,
  formatCursor: (at) => `position ${at}`,
};

/**
 * The constructor takes {title, format, unit, height}, with `format` and `unit` as in the glossary.
 * `draw` takes {axis, x, series, driftMarkers}. A drift marker is {at, direction}. A series is
 * {label, colour, values, low, high, style}, where `style` is "dashed", "bars" or "dots".
 */
export class Chart {
  #options;
  #data;
  #plot;
  #layoutKey;
  #container = h(".plot");
  #legend = h("div");
  #xLabel = h("p.x-label");
  #wasShown = false;

  constructor(options) {
    this.#options = { height: 150, ...options };
    this.#container.style.height = `${this.#options.height}px`;
    this.element = h(
      "figure.chart",
      { tabIndex: 0, ariaLabel: `Chart of ${options.title}. Arrow keys read its values.` },
      h("figcaption", h("span", options.unit), this.#legend),
      this.#container,
      this.#xLabel,
    );
    this.element.onkeydown = (event) => this.#moveCursor(event);
    this.element.onblur = () => this.#plot?.setCursor({ left: -10, top: -10 });

    const repaint = () => {
      this.#layoutKey = null;
      this.#render();
    };
    const resizeObserver = new ResizeObserver(() => {
      if (this.#container.isConnected) {
        this.#wasShown = true;
        this.#render();
      } else if (this.#wasShown) {
        this.#plot?.destroy();
        this.#plot = this.#layoutKey = null;
        themeEvents.removeEventListener("change", repaint);
        resizeObserver.disconnect();
      }
    });
    resizeObserver.observe(this.#container);
    themeEvents.addEventListener("change", repaint);
  }

  draw(data) {
    this.#data = data;
    this.#render();
  }

  #render() {
    const width = this.#container.clientWidth;
    if (!this.#data || !width) return;
    const { axis, x, series } = this.#data;
    const bandedSeries = series.filter((line) => line.low);
    const columns = [
      x,
      ...series.map((line) => line.values),
      ...bandedSeries.flatMap((line) => [line.high, line.low]),
    ];
    const layoutKey = JSON.stringify([
      width,
      axis.label,
      series.map((line) => [line.label, !line.low]),
    ]);
    if (layoutKey === this.#layoutKey) {
      this.#plot.setData(columns);
    } else {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#buildPlotOptions(width, bandedSeries), columns, this.#container);
      this.#layoutKey = layoutKey;
    }
    this.#updateLabels(this.#plot.cursor.idx);
  }

  #buildPlotOptions(width, bandedSeries) {
    const { axis, series } = this.#data;
    const { format, height } = this.#options;
    const axisStyle = {
      stroke: resolveColour("muted"),
      font: `11px ${getComputedStyle(document.body).fontFamily}`,
      ticks: { show: false },
      grid: { stroke: resolveColour("line"), width: 1 },
    };
    const bandEdge = { width: 0, points: { show: false } };
    const firstBandIndex = 1 + series.length;
    return {
      width,
      height,
      padding: [10, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: {
        x: { time: !!axis.time, range: (_, low, high) => padRange(low, high, axis.margin) },
        y: {
          range: (_, low, high) =>
            uPlot.rangeNum(Math.min(low, 0), Math.max(high, 0) || -low / 10 || 1, 0.1, true),
        },
      },
      axes: [
        {
          ...axisStyle,
          size: 24,
          space: axis.minTickSpacing ?? 80,
          grid: { show: false },
          ...(axis.tickIncrements && { incrs: axis.tickIncrements }),
          values: (_, tickValues, __, ___, step) =>
            tickValues.map((at) => axis.formatTick(at, step)),
        },
        {
          ...axisStyle,
          size: format === "seconds" || format === "bytes" ? 56 : 42,
          space: 28,
          values: (_, values) => values.map((value) => formatTick(format, value)),
        },
      ],
      series: [
        {},
        ...series.map((line) => buildSeriesOptions(line, series.length === 1)),
        ...bandedSeries.flatMap(() => [{ ...bandEdge }, { ...bandEdge }]),
      ],
      bands: bandedSeries.map((line, n) => ({
        series: [firstBandIndex + 2 * n, firstBandIndex + 2 * n + 1],
        fill: resolveColour(line.colour, 0.16),
      })),
      hooks: {
        setCursor: [(plot) => this.#updateLabels(plot.cursor.idx)],
        draw: [this.#createDriftHook()],
      },
    };
  }

  /** Returns a uPlot draw hook that marks each drift with a dotted line under an arrow. */
  #createDriftHook() {
    const colours = { up: resolveColour("good"), down: resolveColour("bad") };
    return (plot) => {
      const { ctx, bbox } = plot;
      const pixelRatio = devicePixelRatio;
      ctx.save();
      ctx.setLineDash([2 * pixelRatio, 3 * pixelRatio]);
      ctx.lineWidth = pixelRatio;
      for (const { at, direction } of this.#getVisibleDriftMarkers()) {
        const x = Math.round(plot.valToPos(at, "x", true));
        const [tip, base] = direction === "up" ? [-8, -1] : [-1, -8];
        ctx.strokeStyle = ctx.fillStyle = colours[direction];
        ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
        ctx.fill(
          new Path2D(
            `M${x} ${bbox.top + tip * pixelRatio}L${x + 4 * pixelRatio} ${bbox.top + base * pixelRatio}h${-8 * pixelRatio}z`,
          ),
        );
      }
      ctx.restore();
    };
  }

  #getVisibleDriftMarkers() {
    const { x, driftMarkers = [] } = this.#data;
    return driftMarkers.filter(({ at }) => at >= x[0] && at <= x.at(-1));
  }

  /** Updates the legend and the x label, with the values at the cursor's `index` if it is set. */
  #updateLabels(index) {
    const { axis, x, series } = this.#data;
    const hasCursor = index != null && index < x.length;
    const entries = series.map(({ label, colour, values }) => ({
      label,
      colour,
      value: hasCursor && formatMetric(this.#options.format, values[index]),
    }));
    const drifts = [
      ...new Set(this.#getVisibleDriftMarkers().map((marker) => marker.direction)),
    ].map((direction) => ({
      label: `drift ${direction}`,
      colour: direction === "up" ? "good" : "bad",
    }));
    updateChildren(
      this.#legend,
      renderLegend([...(series.length > 1 || hasCursor ? entries : []), ...drifts]),
    );
    updateChildren(this.#xLabel, hasCursor ? axis.formatCursor(x[index]) : axis.label);
  }

  #moveCursor(event) {
    if (!this.#plot) return;
    const { x } = this.#data;
    const cursorIndex = this.#plot.cursor.idx ?? x.length;
    const index = {
      ArrowLeft: cursorIndex - 1,
      ArrowRight: cursorIndex + 1,
      Home: 0,
      End: x.length,
    }[event.key];
    if (index == null) return;
    event.preventDefault();
    const at = x[Math.min(Math.max(index, 0), x.length - 1)];
    this.#plot.setCursor({ left: this.#plot.valToPos(at, "x"), top: 1 });
  }
}

function padRange(low, high, margin = 0) {
  return low === high && !margin ? [low - 1, high + 1] : [low - margin, high + margin];
}

function buildSeriesOptions({ colour, style, low }, isOnlySeries) {
  const stroke = resolveColour(colour);
  if (style === "bars") {
    return {
      fill: stroke,
      width: 0,
      points: { show: false },
      paths: uPlot.paths.bars({ size: [0.7, 40], radius: 0.12 }),
    };
  }
  const isDotted = style === "dots";
  return {
    stroke,
    width: style === "dashed" ? 1.25 : 2,
    dash: style === "dashed" ? [5, 4] : undefined,
    fill: isOnlySeries && !low && !isDotted ? resolveColour(colour, 0.07) : undefined,
    spanGaps: isDotted,
    // A series of one value has no line segment, so its point is drawn.
    points: { show: (plot) => isDotted || plot.data[0].length === 1, size: 6, fill: stroke },
  };
}
