// The page shell: routing, the time range selector and the connection status.

import { renderEmptyState, updateChildren, h } from "./dom.js";
import { Feed } from "./feed.js";
import { formatTime, formatCount } from "./format.js";
import { initThemeToggle } from "./theme.js";
import { renderDiversityView } from "./views/diversity.js";
import { renderHealthView } from "./views/health.js";
import { renderItemsView } from "./views/items.js";
import { renderOverview } from "./views/overview.js";
import { renderPlaygroundView } from "./views/playground.js";
import { renderQualityView } from "./views/quality.js";
import { renderUsersView } from "./views/users.js";

const VIEWS = {
  "": { title: "Overview", render: renderOverview, hasTimeRange: true },
  quality: { title: "Quality", render: renderQualityView, hasTimeRange: true },
  diversity: { title: "Diversity", render: renderDiversityView, hasTimeRange: true },
  health: { title: "Health", render: renderHealthView, hasTimeRange: true, liveOnly: true },
  users: { title: "Users", render: renderUsersView },
  items: { title: "Items", render: renderItemsView },
  playground: { title: "Playground", render: renderPlaygroundView },
};
const TIME_RANGES = { "1 min": 60, "5 min": 300, "1 h": 3600, "24 h": 86400, "30 d": 30 * 86400 };
const FULL_REPLAY_SPAN = 1e15;
const MODE_LABELS = { embedded: "Embedded server", kafka: "On Kafka" };

const getElement = (id) => document.getElementById(id);
const getSelectedSpan = () => TIME_RANGES[sessionStorage.range] ?? TIME_RANGES["5 min"];
const feed = new Feed(getSelectedSpan());
let view, mode;

function renderRoute() {
  const [name, query] = location.hash.slice(2).split("?");
  const availableViews = Object.entries(VIEWS).filter(
    ([, entry]) => !(entry.liveOnly && mode === "replay"),
  );
  const [, currentView] = availableViews.find(([path]) => path === name) ?? availableViews[0];
  updateChildren(
    getElement("views"),
    availableViews.map(([path, entry]) =>
      h(
        "a",
        { href: `#/${path}`, ariaCurrent: entry === currentView ? "page" : null },
        entry.title,
      ),
    ),
  );
  updateChildren(getElement("title"), currentView.title);
  document.title = `${currentView.title} · slatestream`;
  getElement("range").hidden = !currentView.hasTimeRange || !mode || mode === "replay";
  view = mode && currentView.render(feed, new URLSearchParams(query).get("id"));
  getElement("view").replaceChildren(
    view ? view.element : renderEmptyState("Connecting to the server…"),
  );
  view?.update(feed);
}

function showConnectionStatus(text, statusClass) {
  getElement("connection").className = `pill ${statusClass}`;
  updateChildren(getElement("connection"), text);
  document.body.classList.toggle("stale", statusClass === "bad");
  getElement("offline").hidden = statusClass !== "bad";
}

feed.addEventListener("update", () => {
  const { snapshot } = feed;
  const { totals, progress } = snapshot;
  showConnectionStatus(progress ? (progress.finished ? "Finished" : "Replaying") : "Live", "good");
  const source = snapshot.title || MODE_LABELS[snapshot.mode];
  const counts = [
    formatCount(totals.events, "event"),
    formatCount(totals.users, "user"),
    formatCount(totals.items, "item"),
  ];
  updateChildren(
    getElement("subtitle"),
    [progress ? `Replay of ${source}` : source, ...counts].join(" · "),
  );
  if (snapshot.mode === mode) return view.update(feed);
  mode = snapshot.mode;
  const span = mode === "replay" ? FULL_REPLAY_SPAN : getSelectedSpan();
  if (span !== feed.span) feed.subscribe(span);
  renderRoute();
});

feed.addEventListener("disconnect", () => {
  showConnectionStatus("Reconnecting", "bad");
  const stalenessNote = feed.lastUpdateAt
    ? ` These figures are from ${formatTime(feed.lastUpdateAt)}.`
    : "";
  updateChildren(
    getElement("offline"),
    `The server cannot be reached.${stalenessNote} This page reconnects by itself.`,
  );
});

getElement("range").append(
  ...Object.entries(TIME_RANGES).map(([label, span]) => {
    const onchange = () => {
      sessionStorage.range = label;
      feed.subscribe(span);
    };
    return h(
      "label",
      h("input", { type: "radio", name: "range", checked: span === feed.span, onchange }),
      label,
    );
  }),
);
getElement("skip").onclick = () => getElement("main").focus();
addEventListener("hashchange", () => {
  renderRoute();
  scrollTo(0, 0);
  getElement("main").focus({ preventScroll: true });
});
initThemeToggle(getElement("theme"));
renderRoute();
