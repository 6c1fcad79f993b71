// The pieces that several pages share.
import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {string} id @returns {string} */
export const jobUrl = (id) => `/cluster/app/${encodeURIComponent(id)}`;

/** @param {string} id @returns {string} */
export const jobApi = (id) => `/api/jobs/${encodeURIComponent(id)}`;

/** @param {{state: string}} job @returns {boolean} */
export const isActive = (job) => job.state === "waiting" || job.state === "running";

/** @param {string} state @returns {HTMLElement} */
export const badge = (state) => h("span", { class: `badge ${state}` }, state);

/** @param {string} title @param {...Child} children @returns {HTMLElement} */
export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title, "data-key": title }, h("h2", {}, title), children);
}

/** @param {string} tone A state, for its colour. @param {string} title @param {...Child} children */
export function notice(tone, title, ...children) {
  const section = card(title, children);
  section.classList.add("notice", "tight", tone);
  return section;
}

/** @param {number} total @param {Record<string, number>} shares By tone. @returns {HTMLElement} */
export function bar(total, shares) {
  return h("div", { class: "bar", "aria-hidden": "true" }, Object.entries(shares).map(([tone, share]) =>
    h("span", { class: tone, style: { width: `${total ? (100 * share) / total : 0}%` } })));
}

/**
 * @template T
 * @param {T[]} items @param {(item: T) => string} key
 * @param {[Child, (item: T) => Child, "wide"?][]} columns Title and cell. A narrow window drops the "wide" ones.
 * @returns {HTMLElement}
 */
export function table(items, key, columns) {
  const row = (/** @type {T} */ item) =>
    h("tr", { "data-key": key(item) }, columns.map(([, cell, width]) => h("td", { class: width }, cell(item))));
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, , width]) => h("th", { class: width }, title)))),
    h("tbody", {}, items.map(row))));
}
