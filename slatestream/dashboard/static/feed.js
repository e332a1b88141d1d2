// The connection to the server: its server-sent event stream, and its lookup requests.

const MAX_POINTS = 400;
const RECONNECT_DELAY_MS = 1000;
const UPDATE_TIMEOUT_MS = 8000;

/** Posts `query` to the lookup `name`. Resolves to its JSON, or rejects with a message to show. */
export async function fetchLookup(name, query = {}) {
  const options = { method: "POST", body: JSON.stringify(query) };
  const response = await fetch(buildUrl(name), options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  const errorBody = await response.json().catch(() => ({}));
  throw new Error(errorBody.error ?? `The server responded with status ${response.status}.`);
}

// The document's own URL may contain the API key as credentials, which fetch rejects.
const buildUrl = (name) => new URL(`dashboard/${name}`, location.origin + location.pathname);

/** Holds `terms`, `settings`, `snapshot`, `points` and `step`. Fires "update" and "disconnect". */
export class Feed extends EventTarget {
  points = [];
  #eventSource;
  #timer;

  constructor(span) {
    super();
    // A hidden tab disconnects, which saves server time and one of the browser's connections.
    document.addEventListener("visibilitychange", () =>
      document.hidden ? this.#close() : this.#open(),
    );
    this.subscribe(span);
  }

  /** Subscribes to the metrics of the last `span` seconds. */
  subscribe(span) {
    this.span = span;
    this.#open();
  }

  #open() {
    this.#close();
    this.#eventSource = new EventSource(buildUrl(`updates?span=${this.span}`));
    this.#eventSource.addEventListener("hello", ({ data }) =>
      Object.assign(this, JSON.parse(data)),
    );
    this.#eventSource.addEventListener("update", ({ data }) => this.#applyUpdate(JSON.parse(data)));
    // EventSource does not reconnect after an error status, such as a proxy's 502.
    this.#eventSource.onerror = () => this.#handleDisconnect();
    this.#resetTimeout();
  }

  #applyUpdate({ snapshot, points, step, afresh: replacesPoints }) {
    this.#resetTimeout();
    this.points = [...(replacesPoints ? [] : this.points), ...points].slice(-MAX_POINTS);
    Object.assign(this, { snapshot, step, lastUpdateAt: Date.now() / 1000 });
    this.dispatchEvent(new Event("update"));
  }

  #resetTimeout() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#handleDisconnect(), UPDATE_TIMEOUT_MS);
  }

  #handleDisconnect() {
    this.#close();
    this.#timer = setTimeout(() => this.#open(), RECONNECT_DELAY_MS);
    this.dispatchEvent(new Event("disconnect"));
  }

  #close() {
    this.#eventSource?.close();
    clearTimeout(this.#timer);
  }
}
