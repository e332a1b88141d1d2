// The light or dark theme. It follows the system preference until the user selects one.

const root = document.documentElement;
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");

/** Fires "change", so that canvases can be redrawn. */
export const themeEvents = new EventTarget();
const dispatchThemeChange = () => themeEvents.dispatchEvent(new Event("change"));
darkSchemeQuery.addEventListener("change", dispatchThemeChange);

export function initThemeToggle(button) {
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
  button.onclick = () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : darkSchemeQuery.matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
    dispatchThemeChange();
  };
}

/** Resolves the CSS custom property `--name` to a colour string that a canvas accepts. */
export function resolveColour(name, opacity = 1) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `rgb(from var(--${name}) r g b / ${opacity})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
