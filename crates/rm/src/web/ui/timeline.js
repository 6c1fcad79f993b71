// The job page's timeline: the picture, its controls and legend, and the findings below it.

import { h, patch } from "./dom.js";
import { duration, number } from "./format.js";
import { logUrl } from "./log.js";
import { Layout, STATE_OPACITY, draw, drawBar, paletteOf, prepare } from "./timeline-canvas.js";
import { Model } from "./timeline-model.js";

const MIN_RANGE_MS = 50;
const MIN_DRAG = 6;
const HELP = "Drag to zoom; click a bar for its log. Keys: arrows, Enter, +, − and 0.";
const BAR_LEGEND = [
  ["Map", { kind: "map" }],
  ["Shuffle", { kind: "shuffle" }],
  ["Reduce", { kind: "reduce" }],
  ["AM", { kind: "am" }],
  ["Failed", { outcome: "failed" }],
  ["Killed", { outcome: "killed" }],
  ["Preempted", { outcome: "preempted" }],
  ["Speculative", { kind: "map", isSpeculative: true }],
  ["Straggler", { kind: "map" }, true],
];

/**
 * @param {string} jobId
 * @returns {{element: HTMLElement, add(events: object[]): void, update(job: object, details: object): void, attempts: object[], logs(): object[]}}
 */
export function createTimeline(jobId) {
  const model = new Model(jobId);
  const part = (tag, name, ...children) => h(tag, { class: `timeline-${name}` }, ...children);
  const button = (text, label, onclick) => h("button", { type: "button", "aria-label": label, onclick }, text);
  const canvas = h("canvas", { tabindex: "0", role: "application", "aria-label": `Attempts by node. ${HELP}` });
  const [cursor, brush, tip] = ["cursor", "brush", "tip"].map((name) => part("div", name));
  const plot = part("div", "plot", canvas, cursor, brush, tip);
  const swatches = BAR_LEGEND.map(() => h("canvas", { "aria-hidden": "true" }));
  const shades = Object.entries(STATE_OPACITY).map(([state, opacity]) =>
    h("li", {}, h("span", { class: "timeline-shade", style: { opacity } }), state.replace("assigned", "running")),
  );
  const reset = button("Reset", "Reset zoom", () => setRange());
  const zoom = part("div", "zoom", button("−", "Zoom out", () => scale(2)), button("+", "Zoom in", () => scale(0.5)), reset);
  const details = h("p", { class: "timeline-details", "aria-live": "polite" }, HELP);
  const legend = part("ul", "legend", ...BAR_LEGEND.map(([name], index) => h("li", {}, swatches[index], name)));
  const footer = part("div", "row", details, part("ul", "legend", h("li", {}, "Tasks:"), ...shades));
  const figure = part("div", "figure", part("div", "row", legend, zoom), plot, footer);
  const [list, note] = [part("ul", "findings"), part("p", "note")];
  const element = h("div", { class: "timeline" }, figure, list, note);
  figure.hidden = brush.hidden = tip.hidden = true;

  let now = 0;
  let slow = new Set();
  let layout, range, selected, dragStart;

  const logOf = ({ name, node }) => logUrl(jobId, name, node);
  const end = () => Math.max(now, model.start + MIN_RANGE_MS);

  function redraw() {
    if (figure.hidden || plot.clientWidth === 0) return;
    const [from, to] = range ?? [model.start, end()];
    layout = new Layout(model, { width: plot.clientWidth, from, to, now });
    draw(canvas, layout, slow);
    const palette = paletteOf(element);
    for (const [index, [, attempt, isSlow]] of BAR_LEGEND.entries()) {
      drawBar(prepare(swatches[index], 15, 13), palette, attempt, { x: 0, y: 0, width: 15, height: 13 }, { isSlow });
    }
    reset.disabled = !range;
    point(selected);
  }

  /** Without arguments, shows the whole job. */
  function setRange(middle, span = Infinity) {
    span = Math.max(span, MIN_RANGE_MS);
    const from = Math.max(model.start, Math.min(middle - span / 2, end() - span));
    range = span < end() - model.start ? [from, from + span] : undefined;
    redraw();
  }

  const middleOf = (attempt) => (layout.time(layout.x(attempt.start)) + layout.time(layout.x(attempt.end ?? now))) / 2;

  function scale(factor) {
    const { from, to } = layout;
    setRange(selected && layout.shows(selected) ? middleOf(selected) : (from + to) / 2, (to - from) * factor);
  }

  function place(overlay, { x, y, width, height }) {
    Object.assign(overlay.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
  }

  function point(attempt) {
    cursor.hidden = !attempt || !layout.shows(attempt);
    if (attempt) place(cursor, layout.box(attempt));
  }

  function describe(attempt) {
    const { label, node, start, end = now, shuffled, outcome, records, reason, isSpeculative } = attempt;
    return [
      `${label}${isSpeculative ? " (speculative)" : ""}: ${outcome === "lost" ? "output lost" : outcome}`,
      `${duration(end - start)} on ${node}, from ${duration(start - model.start)}`,
      shuffled && `shuffle ${duration(shuffled - start)}, reduce ${duration(end - shuffled)}`,
      records > 0 && `input records: ${number(records)}`,
      outcome !== "succeeded" && reason,
    ].filter(Boolean);
  }

  function describeCounts(time) {
    const sample = model.samples.findLast((sample) => sample.time <= time);
    const line = (kind) => Object.entries(sample[kind]).map(([state, count]) => `${number(count)} ${state}`);
    const lines = layout.strips.map((kind) => `${kind}s: ${line(kind).join(", ").replace("assigned", "running")}`);
    return [`At ${duration(time - model.start)}`, ...lines];
  }

  function hover(x, y) {
    const attempt = layout.attemptAt(x, y);
    const isOnStrip = y < layout.top && x >= layout.left;
    const lines = attempt ? describe(attempt) : isOnStrip ? describeCounts(layout.time(x)) : [];
    point(attempt ?? selected);
    canvas.style.cursor = attempt ? "pointer" : "";
    tip.hidden = lines.length === 0;
    tip.replaceChildren(...lines.map((line) => h("div", {}, line)));
    tip.style.left = `${Math.max(0, Math.min(x + 12, layout.width - tip.offsetWidth))}px`;
    tip.style.top = `${y > layout.height / 2 ? y - tip.offsetHeight - 12 : y + 18}px`;
  }

  function move(along, across) {
    if (!selected) selected = model.attempts.find((attempt) => layout.shows(attempt)) ?? model.attempts[0];
    else if (along) selected = selected.lane[selected.lane.indexOf(selected) + along] ?? selected;
    else {
      const lane = layout.lanes[layout.lanes.indexOf(selected.lane) + across];
      if (lane) selected = layout.nearest(lane, middleOf(selected));
    }
    details.textContent = describe(selected).join(" · ");
    if (layout.shows(selected)) point(selected);
    else setRange(selected.start, layout.to - layout.from);
    cursor.scrollIntoView({ block: "nearest" });
  }

  const keys = {
    ArrowLeft: () => move(-1, 0),
    ArrowRight: () => move(1, 0),
    ArrowUp: () => move(0, -1),
    ArrowDown: () => move(0, 1),
    Enter: () => selected && location.assign(logOf(selected)),
    "+": () => scale(0.5),
    "=": () => scale(0.5),
    "-": () => scale(2),
    0: () => setRange(),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  canvas.addEventListener("pointerdown", ({ button, offsetX, pointerId }) => {
    if (button !== 0) return;
    dragStart = offsetX;
    canvas.setPointerCapture(pointerId);
  });
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    brush.hidden = dragStart === undefined || Math.abs(offsetX - dragStart) < MIN_DRAG;
    if (brush.hidden) return hover(offsetX, offsetY);
    const [a, b] = [dragStart, offsetX].map((x) => layout.x(layout.time(x)));
    place(brush, { x: Math.min(a, b), y: 0, width: Math.abs(a - b), height: layout.bottom });
    tip.hidden = true;
  });
  canvas.addEventListener("pointerup", ({ offsetX, offsetY }) => {
    if (dragStart === undefined) return;
    const [a, b, attempt] = [layout.time(dragStart), layout.time(offsetX), layout.attemptAt(offsetX, offsetY)];
    if (!brush.hidden) setRange((a + b) / 2, Math.abs(a - b));
    else if (attempt) location.assign(logOf(attempt));
  });
  canvas.addEventListener("lostpointercapture", () => {
    dragStart = undefined;
    brush.hidden = true;
  });
  canvas.addEventListener("pointerleave", () => hover(-1, -1));
  // In the next frame, since drawing changes the height that is observed.
  new ResizeObserver(() => requestAnimationFrame(() => plot.clientWidth !== layout?.width && redraw())).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  (function watchPixelRatio() {
    matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", watchPixelRatio, { once: true });
    redraw();
  })();

  function showFindings({ phases, findings, unlisted_findings }) {
    const item = ({ topic, log, node, label, text }) =>
      h("li", { "data-key": `${topic} ${log}`, "data-topic": topic },
        h("b", {}, topic), h("span", {}, log && h("a", { href: logOf({ name: log, node }) }, label), ` ${text}`));
    const time = phases.map(({ name, ms }) => `${duration(ms)} ${name}`).join(", ");
    patch(list, time && item({ topic: "Time", log: "", text: `${time}.` }), findings.map(item));
    const rest = Object.entries(unlisted_findings).map(([topic, more]) => `${topic.toLowerCase()} (${number(more)} more)`);
    note.textContent = [
      figure.hidden ? "Nothing has run." : findings.length === 0 && "No stragglers, skew, retries or preemptions.",
      rest.length > 0 && `Not listed: ${rest.join(", ")}.`,
      model.truncated && `The timeline is cut short: ${model.truncated}.`,
    ].filter(Boolean).join(" ");
  }

  return {
    element,
    add: (events) => model.add(events),
    attempts: model.attempts,
    update(job, details) {
      now = Math.max(model.latest, job.finished_ms ?? job.now_ms);
      const names = new Set(details.stragglers);
      slow = new Set(model.attempts.filter(({ name }) => names.has(name)));
      figure.hidden = model.attempts.length === 0;
      showFindings(details);
      redraw();
    },
    logs: () =>
      model.attempts
        .filter(({ kind, outcome }) => kind === "am" || outcome === "failed")
        .map(({ name, node, label, outcome }) => ({ name, node, label, outcome })),
  };
}
