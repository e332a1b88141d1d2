// The Users view: one user's explained slate, category preferences and history.

import {
  renderBar,
  renderCard,
  renderEmptyState,
  updateChildren,
  h,
  renderLegend,
} from "../dom.js";
import { formatDateTime, formatCount, formatMetric } from "../format.js";
import { createRequester, createErrorHandler } from "../requests.js";
import { createItemLookup, renderExplainedSlate, renderItemLink, buildViewUrl } from "../slate.js";

const MAX_CATEGORIES = 10;
const MAX_RECENT_USERS = 8;

export function renderUsersView(feed, selectedUser) {
  const [recentUserLinks, body] = [h(".chips"), h(".grid")];
  const searchInput = h("input", {
    type: "search",
    placeholder: "User id",
    ariaLabel: "User id",
    required: true,
    value: selectedUser ?? "",
  });
  let id = selectedUser;
  const sendRequest = createRequester(
    "user",
    (response) => body.replaceChildren(...renderUserDetails(id, response, refresh)),
    createErrorHandler(body),
  );
  const refresh = () => sendRequest({ user: id });
  const onsubmit = (event) => {
    event.preventDefault();
    if (searchInput.value === selectedUser) refresh();
    else location.hash = buildViewUrl("users", searchInput.value);
  };
  if (id) refresh();
  else
    updateChildren(
      body,
      renderEmptyState("Enter a user's id. Those who get slates are listed here too."),
    );
  return {
    element: h(
      ".stack",
      h(
        "section.card",
        h("form.row", { role: "search", onsubmit }, searchInput, h("button", "Look up")),
        recentUserLinks,
      ),
      body,
    ),
    update({ snapshot }) {
      // The list is rendered once, because links that keep moving are hard to click.
      if (recentUserLinks.childElementCount || !snapshot.recent_users.length) return;
      updateChildren(
        recentUserLinks,
        h("span.help", "Recently active:"),
        snapshot.recent_users
          .slice(0, MAX_RECENT_USERS)
          .map((user) => h("a.chip", { href: buildViewUrl("users", user) }, user)),
      );
      if (!id) {
        [id] = snapshot.recent_users;
        refresh();
      }
    },
  };
}

function renderUserDetails(id, response, refresh) {
  const { user } = response;
  const help = user
    ? "What they would get now, with the ranker's probability. Expand a row for its explanation."
    : "The engine has no events of this user, so this is what any new user would get.";
  const actions = h(
    ".row",
    h("button", { onclick: refresh }, "Refresh"),
    h("a.chip", { href: buildViewUrl("playground", id) }, "Try in the playground →"),
  );
  const slate = renderCard(
    user ? ".two-thirds" : "",
    `The slate for ${id}`,
    help,
    renderExplainedSlate(response),
    actions,
  );
  return user
    ? [
        h(".stack.two-thirds", slate),
        h(
          ".stack.third.tablet-full-width",
          renderPreferencesCard(user),
          renderHistoryCard(user, createItemLookup(response.items)),
        ),
      ]
    : [slate];
}

function renderPreferencesCard({ preferences: undiffused, diffused, likes, dislikes }) {
  const getMaxPreference = (name) => Math.max(undiffused[name], diffused[name]);
  const categoryNames = Object.keys(undiffused)
    .sort((a, b) => getMaxPreference(b) - getMaxPreference(a))
    .slice(0, MAX_CATEGORIES);
  const rows = categoryNames.map((name) => [
    h("span", name),
    h(
      ".bar-pair",
      renderBar(undiffused[name] / getMaxPreference(categoryNames[0]), "baseline"),
      renderBar(diffused[name] / getMaxPreference(categoryNames[0])),
    ),
    h(
      "span.help",
      `${formatMetric("percent", undiffused[name])} → ${formatMetric("percent", diffused[name])}`,
    ),
  ]);
  const legend = renderLegend([
    { label: "before diffusion", colour: "baseline" },
    { label: "after", colour: "accent" },
  ]);
  const renderStatedPreferences = (verb, categories) =>
    categories.length > 0 && h("p.help", `Says that they ${verb}: ${categories.join(", ")}.`);
  return renderCard(
    "",
    "Preferences",
    "The Dirichlet posterior mean. Diffusion spreads it to categories liked by the same people.",
    categoryNames.length
      ? [legend, h(".bar-chart", rows)]
      : renderEmptyState("Needs items with categories."),
    renderStatedPreferences("like", likes),
    renderStatedPreferences("dislike", dislikes),
  );
}

function renderHistoryCard({ user, aliases, events: eventCount, history: latestEvents }, getItem) {
  const rows = latestEvents.map(({ item, time, value }) =>
    h(
      "li",
      h("div", renderItemLink(getItem(item)), h("span.help", formatDateTime(time))),
      h("span.help", value == null ? "clicked or bought" : `rated ${value}`),
    ),
  );
  return renderCard(
    "",
    "History",
    `${formatCount(eventCount, "event")} in all. The latest come first.`,
    aliases.length > 0 && h("p.help.ids", `Merged ids: ${[user, ...aliases].join(", ")}.`),
    rows.length
      ? h("ol.list.history", { tabIndex: 0, ariaLabel: "History" }, rows)
      : renderEmptyState("No clicks or ratings yet."),
  );
}
