// Requests to the RM, and the polling that keeps a page live.
import { patch } from "./dom.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 15_000;

/** The RM answered with an error, or did not answer, and then `status` is 0. */
export class RequestError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path @param {string} [method] @param {object} [json]
 * @returns {Promise<{headers: Headers, body: Uint8Array}>}
 */
export async function request(path, method = "GET", json = undefined) {
  const content = json && { headers: { "content-type": "application/json" }, body: JSON.stringify(json) };
  let response, body;
  try {
    response = await fetch(path, { method, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS), ...content });
    body = new Uint8Array(await response.arrayBuffer());
  } catch {
    throw new RequestError(0, "The resource manager does not answer.");
  }
  if (response.ok) return { headers: response.headers, body };
  // A proxy's error page is not JSON.
  const error = await new Response(body).json().catch(() => null);
  throw new RequestError(response.status, error?.RemoteException?.message ?? `HTTP status ${response.status}.`);
}

/** @param {string} path @returns {Promise<any>} */
export async function get(path) {
  return new Response((await request(path)).body).json();
}

/** Shows what keeps the page from being current, or clears that. @param {string} text */
export function banner(text) {
  patch(document.getElementById("banner"), text);
}

/**
 * Calls `refresh` every second while the tab is visible, until it returns false. A failure that may pass shows a
 * banner and is tried again; any other is thrown.
 * @param {() => Promise<boolean | void>} refresh
 */
export async function poll(refresh) {
  for (;;) {
    try {
      const goesOn = await refresh();
      banner("");
      if (goesOn === false) return;
    } catch (error) {
      if (!(error.status === 0 || error.status === 429 || error.status >= 500)) throw error;
      banner(`${error.message}\nTrying again…`);
    }
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}
