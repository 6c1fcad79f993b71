// The job page's table of attempts, sorted by the column that the reader picks.
import { h, patch } from "./dom.js";
import { duration, memory, number } from "./format.js";
import { logUrl } from "./log.js";
import { card, table } from "./parts.js";

/** @typedef {import("./timeline-model.js").Attempt} Attempt */

const MAX_ROWS = 20;

/** @param {string} jobId @returns {{element: HTMLElement, update(attempts: Attempt[], now: number): void}} */
export function createTaskTable(jobId) {
  const element = h("div");
  let [all, now, sortedBy, direction] = [[], 0, "Time", -1];

  /** @type {[string, (attempt: Attempt) => any, (value: any, attempt: Attempt) => any, "wide"?][]} Title, value and cell. */
  const columns = [
    ["Task", ({ name }) => name, (name, { node, label }) => h("a", { href: logUrl(jobId, name, node) }, label)],
    ["Input", ({ input }) => input, (input) => h("span", { class: "wrap muted" }, input), "wide"],
    ["Node", ({ node }) => node, String, "wide"],
    ["Outcome", ({ outcome }) => outcome, String],
    ["Time", ({ start, end = now }) => end - start, duration],
    ["First record", ({ firstRecord }) => firstRecord, duration, "wide"],
    ["CPU", ({ cpu }) => cpu, duration, "wide"],
    ["Peak memory", ({ peakBytes }) => peakBytes, (bytes) => memory(bytes / 2 ** 20), "wide"],
    ["Records", ({ records }) => records, number, "wide"],
  ];

  /** @param {string} title */
  function sortBy(title) {
    [sortedBy, direction] = [title, title === sortedBy ? -direction : -1];
    draw();
  }

  function draw() {
    const [, sortKey] = columns.find(([title]) => title === sortedBy);
    const order = (/** @type {any} */ a, /** @type {any} */ b) =>
      (a == null) - (b == null) || direction * ((a > b) - (a < b));
    const shown = all.toSorted((a, b) => order(sortKey(a), sortKey(b))).slice(0, MAX_ROWS);
    const arrow = (/** @type {string} */ title) => title === sortedBy && (direction > 0 ? " ↑" : " ↓");
    patch(element, all.length > 0 && card("Tasks",
      table(shown, ({ name }) => name, columns.map(([title, value, cell, width]) => [
        h("button", { class: "sort", "aria-pressed": String(title === sortedBy), onclick: () => sortBy(title) }, title, arrow(title)),
        (attempt) => (value(attempt) == null ? h("span", { class: "muted" }, "–") : cell(value(attempt), attempt)),
        width,
      ])),
      all.length > MAX_ROWS && h("p", { class: "small" }, `The first ${MAX_ROWS} of ${number(all.length)} attempts, in this order.`)));
  }

  return {
    element,
    update(attempts, time) {
      [all, now] = [attempts.filter(({ kind }) => kind !== "am"), time];
      draw();
    },
  };
}
