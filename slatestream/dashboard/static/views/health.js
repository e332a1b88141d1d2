// The Health view: throughput, latency, lag, checkpoints and memory, by worker and for the group.

import {
  renderBar,
  renderCard,
  renderEmptyState,
  updateChildren,
  h,
  renderScrollRegion,
  renderTable,
} from "../dom.js";
import { formatTime, formatMetric, formatInteger } from "../format.js";
import { renderGrid, renderMetricCard } from "../metric.js";
import { renderHealthCard } from "./summary.js";

const STATUS_CLASSES = { ok: "good", degraded: "warn", stalled: "bad" };
const PERCENTILE_COLOURS = { p99: "violet", p95: "blue", p50: "accent" };
const MAX_REJECTIONS = 20;
const UNLEARNED_REASONS = {
  retry: "Dropped: the same event was applied before.",
  forgotten: "Dropped: it is dated before its user was forgotten.",
  bot: "Counted: its user id sent over 2,000 events in a day.",
  repeated_item: "Counted: its user id had chosen that item over 70 times.",
  unsampled_impression: "Counted: at a high rate, the click ranker trains on a sample.",
};

export function renderHealthView(feed) {
  const isKafkaMode = feed.snapshot.mode === "kafka";
  const getLines = () =>
    Object.entries(PERCENTILE_COLOURS).map(([label, colour]) => ({
      label,
      colour,
      seriesLabel: ["percentile", label],
    }));
  const renderLatencyCard = (kind, emptyMessage) =>
    renderMetricCard(feed, `${kind}_latency`, { getLines, note: "p99", emptyMessage });
  return renderGrid(
    renderHealthCard(),
    renderListCard(
      ".two-thirds",
      "Workers",
      "The learner trains the model, and every worker serves slates.",
      renderWorkerTable,
    ),
    renderMetricCard(feed, "events_per_second"),
    renderMetricCard(feed, "slates_per_second"),
    renderLatencyCard("request", "No slate was requested over HTTP in this range."),
    renderLatencyCard("event", "No event arrived in this range."),
    renderMetricCard(feed, "checkpoint_age"),
    renderMetricCard(feed, "memory"),
    isKafkaMode && renderLatencyCard("slate", "No slate was emitted in this range."),
    isKafkaMode && renderMetricCard(feed, "lag"),
    isKafkaMode &&
      renderListCard(
        ".third",
        "Lag by partition",
        "Records that the slowest worker has not read.",
        renderPartitionLag,
      ),
    renderListCard(
      "",
      "Events that trained nothing",
      "Valid events that were dropped, or were counted and not learned, since the first event.",
      renderUnlearnedEvents,
    ),
    renderListCard(
      "",
      "Rejected events",
      "The latest records and posts that contained an invalid event, with the reason.",
      renderRejections,
    ),
  );
}

function renderListCard(size, title, help, render) {
  const body = renderScrollRegion(title);
  return {
    element: renderCard(size, title, help, body),
    update: ({ snapshot }) => updateChildren(body, render(snapshot)),
  };
}

function renderWorkerTable({ workers, mode }) {
  const columns = {
    Worker: (worker) => worker.worker,
    Role: (worker) => worker.role,
    Status: (worker) => h(`span.pill.${STATUS_CLASSES[worker.status]}`, worker.status),
    "Events/s": (worker) => formatMetric("count", worker.events_per_second),
    "Slates/s": (worker) => formatMetric("count", worker.slates_per_second),
    ...(mode === "kafka" && {
      Partitions: (worker) => worker.partitions.join(", ") || "none",
      Lag: (worker) =>
        formatInteger(Object.values(worker.lag).reduce((sum, records) => sum + records, 0)),
    }),
    Memory: (worker) => formatMetric("bytes", worker.memory),
  };
  return renderTable(
    "",
    Object.keys(columns),
    workers.map((worker) => Object.values(columns).map((renderCell) => renderCell(worker))),
  );
}

function renderPartitionLag({ lag }) {
  const entries = Object.entries(lag).sort(([a], [b]) =>
    a.localeCompare(b, "en", { numeric: true }),
  );
  if (!entries.length) return renderEmptyState("No partition has been read yet.");
  const maxLag = Math.max(...Object.values(lag));
  return h(
    ".bar-chart.partitions",
    entries.map(([name, records]) => [
      h("span", name),
      renderBar(records / maxLag, "amber"),
      h("b", formatInteger(records)),
    ]),
  );
}

function renderUnlearnedEvents({ totals }) {
  const byReason = Object.entries({ ...totals.dropped, ...totals.unlearned })
    .filter(([, count]) => count)
    .map(([reason, count]) => [h("code", reason), formatInteger(count), UNLEARNED_REASONS[reason]]);
  const byUser = Object.entries(totals.unlearned_by_user).map(([user, count]) => [
    h("span", "User ", h("code", user)),
    formatInteger(count),
    "Among the above, as a bot or on a repeated item.",
  ]);
  if (!byReason.length) return renderEmptyState("None.");
  return renderTable(".prose", ["Reason", "Events", "Meaning"], [...byReason, ...byUser]);
}

function renderRejections({ workers }) {
  // Every worker reads the same invalid Kafka record, so rejections are deduplicated.
  const getRejectionKey = ({ source, time }) =>
    source.includes("@") ? source : `${source} ${time}`;
  const rejectionsByKey = new Map(
    workers.flatMap((worker) => worker.rejections).map((entry) => [getRejectionKey(entry), entry]),
  );
  const latest = [...rejectionsByKey.values()]
    .sort((a, b) => b.time - a.time)
    .slice(0, MAX_REJECTIONS);
  if (!latest.length) return renderEmptyState("None since the workers started.");
  return renderTable(
    ".prose",
    ["Time", "Source", "Reason", "Excerpt"],
    latest.map(({ time, source, reason, excerpt }) => [
      formatTime(time),
      source,
      reason,
      h("code", excerpt),
    ]),
  );
}
