// DOM builders. Strings are always inserted as text nodes, so they are never parsed as markup.

/**
 * Creates an element, hyperscript-style: `h("p.help", {id: "x"}, "text", child)`.
 * The properties are optional. A name that starts with "--" sets a CSS custom property.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else element[name] = value;
  }
  element.append(...flattenChildren(rest));
  return element;
}

/** Replaces the children of `element` only if they differ, which preserves focus and selection. */
export function updateChildren(element, ...children) {
  const replacement = h("div", null, ...children);
  if (replacement.innerHTML !== element.innerHTML)
    element.replaceChildren(...replacement.childNodes);
}

const flattenChildren = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

export const renderCard = (selector, title, help, ...body) =>
  h(`section.card${selector}`, h("header", h("h2", title), help && h("p.help", help)), ...body);

export const renderEmptyState = (text) => h("p.empty", text);

/** Renders a horizontal bar that is filled to `fraction`, from 0 to 1. */
export const renderBar = (fraction, colour = "accent") =>
  h(".bar", { "--share": `${100 * fraction || 0}%`, "--colour": `var(--${colour})` });

/** Renders [name, value] `pairs` as a description list. */
export const renderStats = (pairs) =>
  h(
    "dl.stats",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

export const renderLegend = (entries) =>
  h(
    "ul.legend",
    entries.map(({ label, colour, value }) =>
      h("li", { "--colour": `var(--${colour})` }, label, value && h("b", value)),
    ),
  );

export const renderTable = (selector, columns, rows) =>
  h(
    `table${selector}`,
    h(
      "thead",
      h(
        "tr",
        columns.map((column) => h("th", { scope: "col" }, column)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          row.map((cell) => h("td", cell)),
        ),
      ),
    ),
  );

/** Renders a focusable region that scrolls horizontally. */
export const renderScrollRegion = (label) =>
  h(".scroll", { tabIndex: 0, role: "region", ariaLabel: label });
