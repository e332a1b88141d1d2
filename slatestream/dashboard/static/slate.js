// Links to items and users, and a slate with an explanation for each item.

import { renderBar, renderEmptyState, h } from "./dom.js";
import { formatMetric, addSign } from "./format.js";

const MAX_FEATURES = 6;
const RANKING_WEIGHTS = ["diversity", "exploration", "novelty"];

export const buildViewUrl = (view, id) => `#/${view}?${new URLSearchParams({ id })}`;
export const getItemTitle = (item) => item.title || `Item ${item.item}`;
export const renderItemLink = (item, selector = "") =>
  h(`a${selector}`, { href: buildViewUrl("items", item.item) }, getItemTitle(item));

/** Returns a function that maps an id to its entry in `items`, or to a placeholder. */
export function createItemLookup(items) {
  const itemsById = new Map(items.map((item) => [item.item, item]));
  return (id) => itemsById.get(id) ?? { item: id, categories: [] };
}

/**
 * Renders a slate with its explanations. `renderAction(item)` adds a control to each row, and items
 * that are not in `previousItems` are highlighted.
 */
export function renderExplainedSlate({ slate, items }, { renderAction, previousItems } = {}) {
  if (!slate.items.length)
    return renderEmptyState("No item is eligible. Send a click or an item event.");
  const getItem = createItemLookup(items);
  return h(
    "ol.slate",
    slate.reasons.map((reason, index) => {
      const item = getItem(reason.item);
      return h(
        previousItems && !previousItems.includes(item.item) ? "li.added" : "li",
        h(
          ".item-summary",
          renderItemLink(item, ".title"),
          h("span.help", item.categories.join(", ")),
          reason.explored && h("span.pill.warn", "exploring"),
        ),
        h(
          ".item-actions",
          h(
            "span",
            { title: "The ranker's probability" },
            formatMetric("percent", slate.scores[index]),
          ),
          renderAction?.(item),
        ),
        h("details", h("summary.help", reason.summary), renderExplanation(reason, getItem)),
      );
    }),
  );
}

function renderExplanation(reason, getItem) {
  const contributions = Object.entries(reason.signals).sort(
    ([, a], [, b]) => Math.abs(b) - Math.abs(a),
  );
  const sourceTitles = reason.because.map((id) => getItemTitle(getItem(id))).join("; ");
  return h(
    ".explanation",
    h(
      "div",
      h("p.help", "Feature contributions, relative to the average candidate"),
      renderSignedBars(contributions.slice(0, MAX_FEATURES)),
    ),
    h(
      "div",
      h(
        "p.help",
        `Re-ranking terms, added to a log probability of ${addSign(reason.relevance.toFixed(2))}`,
      ),
      renderSignedBars(RANKING_WEIGHTS.map((name) => [name, reason[name]])),
      h(
        "p.help",
        `Proposed by: ${reason.sources.join(", ")}.`,
        sourceTitles && ` Based on: ${sourceTitles}.`,
      ),
    ),
  );
}

function renderSignedBars(entries) {
  const maxMagnitude = Math.max(...entries.map(([, value]) => Math.abs(value)));
  return h(
    ".bar-chart",
    entries.map(([name, value]) => [
      h("span", name),
      renderBar(Math.abs(value) / maxMagnitude, value < 0 ? "bad" : "accent"),
      h("span", addSign(value.toFixed(2))),
    ]),
  );
}
