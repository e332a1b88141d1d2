// The Diversity view: diversity within and between slates, and exposure across the catalogue.

import { renderGrid, renderMetricCard } from "../metric.js";

const NEEDS_SLATES = "Appears once slates are served or scored.";
const NEEDS_CATEGORIES = "Needs slates whose items have categories, which item events give.";
const NEEDS_RETURNING_USER = "Appears once a user has had two slates.";

const EMPTY_MESSAGES = {
  categories_per_slate: NEEDS_CATEGORIES,
  intra_list: NEEDS_CATEGORIES,
  temporal: "Appears once a user has had two slates of items with categories.",
  coverage: NEEDS_SLATES,
  gini: NEEDS_SLATES,
  novelty: NEEDS_SLATES,
  exploration_share: NEEDS_SLATES,
  new_item_share: NEEDS_SLATES,
  turnover: NEEDS_RETURNING_USER,
};

export const renderDiversityCard = (feed, name) =>
  renderMetricCard(feed, name, { emptyMessage: EMPTY_MESSAGES[name] });

export const renderDiversityView = (feed) =>
  renderGrid(...Object.keys(EMPTY_MESSAGES).map((name) => renderDiversityCard(feed, name)));
