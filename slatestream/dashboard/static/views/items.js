// The Items view: search, an item's activity, posterior and neighbours, and the diffusion matrix.

import { Chart, TIME_AXIS } from "../chart.js";
import {
  renderCard,
  renderEmptyState,
  renderStats,
  updateChildren,
  h,
  renderScrollRegion,
  renderTable,
} from "../dom.js";
import { formatDate, formatCount, formatMetric, formatTick, formatInteger } from "../format.js";
import { renderGrid } from "../metric.js";
import { createRequester, throttle, createErrorHandler } from "../requests.js";
import { renderItemLink, getItemTitle } from "../slate.js";

const MAX_ACTIVITY_SAMPLES = 300;
const CTR_BIAS_AXIS = {
  label: "the item's CTR bias (probit weight)",
  minTickSpacing: 50,
  formatTick: (at) => formatTick("number", at),
  formatCursor: (at) => `bias ${formatMetric("number", at)}`,
};

let searchText = ""; // module-level, so that the results persist when the user opens one

export function renderItemsView(feed, id) {
  const mainPanel = id
    ? renderGrid(renderItemDetails(id), renderSimilarItemsCard(id))
    : renderGrid(renderDiffusionCard());
  return {
    element: h(
      ".grid",
      h(".stack.third.tablet-full-width", renderSearchCard(id)),
      h(".stack.two-thirds", mainPanel.element),
    ),
    update: mainPanel.update,
  };
}

const renderItemList = (items) =>
  h(
    "ol.list",
    items.map((item) =>
      h(
        "li",
        h("div", renderItemLink(item), h("span.help", item.categories.join(", "))),
        h("span.help", formatCount(item.clicks, "interaction")),
      ),
    ),
  );

function renderSearchCard(id) {
  const results = h("div", { ariaLive: "polite" });
  const showResults = (items) =>
    updateChildren(
      results,
      items.length
        ? renderItemList(items)
        : renderEmptyState(searchText ? "No title or id contains that." : "No items yet."),
    );
  const sendRequest = createRequester("search", showResults, createErrorHandler(results));
  const oninput = () => sendRequest({ text: (searchText = searchInput.value) });
  const searchInput = h("input", {
    type: "search",
    placeholder: "Search by title or id",
    ariaLabel: "Search by title or id",
    value: searchText,
    oninput,
  });
  sendRequest({ text: searchText });
  return renderCard(
    ".item-search",
    "Find an item",
    "Sorted by interaction count.",
    searchInput,
    results,
    id && h("a.more-link", { href: "#/items" }, "See the diffusion matrix →"),
  );
}

function renderItemDetails(id) {
  const summary = h(".stack");
  const activity = new Chart({
    title: "recent activity",
    format: "count",
    unit: "recent clicks and ratings",
  });
  const posterior = new Chart({ title: "the posterior", format: "number", unit: "density" });
  const posteriorSummary = h("p.help");
  const charts = h(
    ".grid",
    renderCard(
      ".half",
      "Activity",
      "Its count among the site's last 1,000 or so clicks and ratings, since this page opened.",
      activity.element,
    ),
    renderCard(
      ".half",
      "CTR bias",
      "The posterior of the item's click-through bias, learned from impressions.",
      posteriorSummary,
      posterior.element,
    ),
  );
  let activitySamples = [];
  const sendRequest = createRequester(
    "item",
    (item) => {
      charts.hidden = !item;
      if (!item)
        return updateChildren(summary, renderEmptyState(`No event has named an item “${id}”.`));
      updateChildren(summary, renderItemSummary(item));
      activitySamples = [...activitySamples, [Date.now() / 1000, item.recent_clicks]].slice(
        -MAX_ACTIVITY_SAMPLES,
      );
      activity.draw({
        axis: TIME_AXIS,
        x: activitySamples.map(([at]) => at),
        series: [
          { label: "recent", colour: "accent", values: activitySamples.map(([, count]) => count) },
        ],
      });
      posterior.draw(buildNormalDensity(item.appeal, item.appeal_deviation));
      updateChildren(
        posteriorSummary,
        `Mean ${formatMetric("number", item.appeal)}, standard deviation ${formatMetric("number", item.appeal_deviation)}.`,
        !item.shown && " It was never shown, so this is the prior.",
      );
    },
    createErrorHandler(summary),
  );
  return {
    element: h(".stack", h("section.card", summary), charts),
    update: () => sendRequest({ item: id }),
  };
}

const renderItemSummary = (item) => [
  h("h2.answer", getItemTitle(item)),
  h(
    ".chips",
    h("span.help", `id ${item.item}`),
    item.categories.map((name) => h("span.chip", name)),
    item.hidden && h("span.pill.warn", "hidden"),
  ),
  renderStats([
    ["Clicks and ratings", formatInteger(item.clicks - item.purchases)],
    ["Purchases", formatInteger(item.purchases)],
    ["Times shown", formatInteger(item.shown)],
    ["Expected rating", formatMetric("number", item.rating)],
    ["First seen", formatDate(item.first_seen)],
  ]),
  renderProperties(Object.entries(item.properties)),
];

const renderProperties = (entries) =>
  entries.length > 0 &&
  renderTable(
    ".properties",
    ["Property", "Value"],
    entries.map(([name, value]) => [name, [value].flat().join(", ")]),
  );

function buildNormalDensity(mean, std) {
  const halfRange = Math.abs(mean) + 4 * std;
  const buildGridPoints = (centre, radius) =>
    Array.from({ length: 61 }, (_, n) => centre + radius * (n / 30 - 1));
  const x = [...buildGridPoints(0, halfRange), ...buildGridPoints(mean, 4 * std)].sort(
    (a, b) => a - b,
  );
  const values = x.map(
    (at) => Math.exp(-0.5 * ((at - mean) / std) ** 2) / (std * Math.sqrt(2 * Math.PI)),
  );
  return { axis: CTR_BIAS_AXIS, x, series: [{ label: "density", colour: "violet", values }] };
}

function renderSimilarItemsCard(id) {
  const body = h(".similar");
  createRequester(
    "similar",
    (items) =>
      updateChildren(body, items.length ? renderItemList(items) : renderEmptyState("None yet.")),
    createErrorHandler(body),
  )({ item: id });
  return {
    element: renderCard(
      "",
      "Similar items",
      "By behaviour, categories and text. The most similar come first.",
      body,
    ),
  };
}

function renderDiffusionCard() {
  const body = renderScrollRegion("Category diffusion matrix");
  const sendRequest = createRequester(
    "diffusion",
    (response) => updateChildren(body, renderHeatmap(response)),
    createErrorHandler(body),
  );
  const help =
    "Of the users who like a column's category, the percentage who also like the row's. Preferences spread along these links.";
  return {
    element: renderCard("", "Category diffusion", help, body),
    update: throttle(5, sendRequest),
  };
}

function renderHeatmap({ categories, matrix }) {
  if (categories.length < 2) return renderEmptyState("Needs clicks on items with categories.");
  const maxShare = Math.max(...matrix.flatMap((row, i) => row.filter((_, j) => i !== j)));
  const renderCell = (share, i, j) =>
    i === j
      ? h("td.diagonal")
      : h(
          "td",
          {
            "--share": `${(100 * share) / maxShare || 0}%`,
            title: `${formatMetric("percent", share)} of those who like ${categories[j]} like ${categories[i]}`,
          },
          formatInteger(100 * share),
        );
  return h(
    "table.heatmap",
    h(
      "thead",
      h(
        "tr",
        h("th"),
        categories.map((name) => h("th", { scope: "col" }, h("span", name))),
      ),
    ),
    h(
      "tbody",
      matrix.map((row, i) =>
        h(
          "tr",
          h("th", { scope: "row" }, categories[i]),
          row.map((share, j) => renderCell(share, i, j)),
        ),
      ),
    ),
  );
}
