// Coalescing and throttling of the lookup requests that views send.

import { renderEmptyState, updateChildren } from "./dom.js";
import { fetchLookup } from "./feed.js";

/**
 * Returns `sendRequest(query)`, which calls the lookup `name` and then `onResponse` or `onError`.
 * At most one request is in flight. Of the queries made meanwhile, only the latest is sent.
 */
export function createRequester(name, onResponse, onError) {
  let isInFlight = false;
  let pendingQuery = null;
  return async function sendRequest(query = {}) {
    pendingQuery = query;
    if (isInFlight) return;
    isInFlight = true;
    try {
      while (pendingQuery) {
        const currentQuery = pendingQuery;
        pendingQuery = null;
        await fetchLookup(name, currentQuery).then(onResponse, onError);
      }
    } finally {
      isInFlight = false;
    }
  };
}

/** Returns an `onError` for `createRequester` that shows the error's message in `element`. */
export const createErrorHandler = (element) => (error) =>
  updateChildren(element, renderEmptyState(error.message));

/** Returns a function that calls `callback` at most once per `intervalSeconds`. */
export function throttle(intervalSeconds, callback) {
  let lastCallAt = -Infinity;
  return () => {
    if (performance.now() - lastCallAt < intervalSeconds * 1000) return;
    lastCallAt = performance.now();
    callback();
  };
}
