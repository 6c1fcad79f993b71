// Lays a model out and draws it. Lengths are CSS pixels.

/**
 * @typedef {import("./timeline-model.js").Model} Model
 * @typedef {import("./timeline-model.js").Attempt} Attempt
 * @typedef {{x: number, y: number, width: number, height: number}} Box
 * @typedef {Record<string, string>} Palette
 */

const MARKERS_HEIGHT = 20;
const STRIP_HEIGHT = 30;
const STRIP_GAP = 6;
const AXIS_HEIGHT = 24;
const MAX_LANE_HEIGHT = 18;
const LABEL_HEIGHT = 14;
// Lanes get thinner to fit the first height, which grows to the second so that each node has a label.
const [LANES_HEIGHT, MAX_LANES_HEIGHT] = [480, 1500];
const TICK_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
export const STATE_OPACITY = { assigned: 1, scheduled: 0.45, pending: 0.16 };
const COLOURS = ["map", "shuffle", "reduce", "am", "failed", "killed", "preempted", "ink", "text", "muted", "border"];

/** Where things are, for one width and range of time. */
export class Layout {
  /** @param {Model} model @param {{width: number, from: number, to: number, now: number}} view */
  constructor(model, view) {
    Object.assign(this, view, { model });
    const names = [...model.nodes.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
    const longest = names.reduce((most, name) => Math.max(most, name.length), 10);
    this.left = Math.round(Math.min(longest * 6.6 + 12, view.width * 0.24));
    this.scale = (view.width - this.left) / (view.to - view.from);
    this.strips = ["map", "reduce"].filter((kind) => Object.values(model.counts[kind]).some(Boolean));
    this.top = MARKERS_HEIGHT + this.strips.length * (STRIP_HEIGHT + STRIP_GAP) + STRIP_GAP;
    this.lanes = names.flatMap((name) => model.nodes.get(name));
    const room = Math.min(MAX_LANES_HEIGHT, Math.max(LANES_HEIGHT, names.length * (LABEL_HEIGHT + 1)));
    const gap = Math.min(10, room / names.length / 5);
    this.laneHeight = Math.min(MAX_LANE_HEIGHT, (room - gap * names.length) / this.lanes.length);
    this.laneTops = new Map();
    this.bottom = this.top;
    this.nodes = names.map((name) => {
      const [y, lanes] = [this.bottom, model.nodes.get(name)];
      for (const [index, lane] of lanes.entries()) this.laneTops.set(lane, y + gap / 2 + index * this.laneHeight);
      this.bottom += gap + lanes.length * this.laneHeight;
      return { name, y, height: this.bottom - y };
    });
    this.height = Math.ceil(this.bottom + AXIS_HEIGHT);
  }

  /** @param {number} time */
  x(time) {
    return this.left + (Math.min(this.to, Math.max(this.from, time)) - this.from) * this.scale;
  }

  /** @param {number} x */
  time(x) {
    return Math.min(this.to, this.from + Math.max(0, x - this.left) / this.scale);
  }

  /** @param {Attempt} attempt */
  shows({ start, end }) {
    return start <= this.to && (end ?? this.now) >= this.from;
  }

  /** @param {Attempt} attempt @returns {Box} */
  box({ start, end, lane }) {
    const [x, y] = [this.x(start), this.laneTops.get(lane)];
    const span = this.x(end ?? this.now) - x;
    const height = this.laneHeight > 4 ? this.laneHeight * 0.86 : this.laneHeight;
    return { x, y, width: Math.max(1, span > 4 ? span - 1 : span), height };
  }

  /** @param {Attempt[]} lane @param {number} time @returns {Attempt} */
  nearest(lane, time) {
    const distance = ({ start, end }) => Math.max(start - time, time - (end ?? this.now));
    return lane.reduce((best, attempt) => (distance(attempt) < distance(best) ? attempt : best));
  }

  /** @param {number} x @param {number} y @returns {Attempt|undefined} */
  attemptAt(x, y) {
    const lane = this.lanes.findLast((lane) => this.laneTops.get(lane) <= y);
    if (!lane || x < this.left || y > this.laneTops.get(lane) + this.laneHeight) return undefined;
    const attempt = this.nearest(lane, this.time(x));
    const box = this.box(attempt);
    return this.shows(attempt) && x >= box.x - 4 && x <= box.x + box.width + 4 ? attempt : undefined;
  }
}

/** Sizes and clears a canvas. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function prepare(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${canvas.width / devicePixelRatio}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  return pen;
}

/** @param {Element} element @returns {Palette} */
export function paletteOf(element) {
  const style = getComputedStyle(element);
  const colour = (name) => style.getPropertyValue(`--timeline-${name}`) || style.getPropertyValue(`--${name}`);
  return Object.fromEntries(COLOURS.map((name) => [name, colour(name)]));
}

/** Fills whole device pixels, so that edges are sharp. */
function fill(pen, colour, x, y, width, height) {
  const ratio = devicePixelRatio;
  const snap = (length) => Math.round(length * ratio) / ratio;
  const extent = (start, length) => Math.max(1 / ratio, snap(start + length) - snap(start));
  pen.fillStyle = colour;
  pen.fillRect(snap(x), snap(y), extent(x, width), extent(y, height));
}

function write(pen, colour, text, x, y, align = "left") {
  Object.assign(pen, { fillStyle: colour, textAlign: align }).fillText(text, x, y);
}

// Each way to end badly has a shape as well as a colour. They fit a square from -1 to 1.
const cross = new Path2D("M-1 -1L1 1M-1 1L1 -1");
const slash = new Path2D("M-1 1L1 -1M-1.2 0A1.2 1.2 0 0 0 1.2 0A1.2 1.2 0 0 0 -1.2 0");
const ENDINGS = {
  failed: ["failed", cross],
  killed: ["killed", slash],
  lost: ["killed", slash],
  preempted: ["preempted", new Path2D("M0 -1.1V1M-1 0L0 1L1 0")],
};

/**
 * Also draws the legend's samples.
 * @param {CanvasRenderingContext2D} pen @param {Palette} palette @param {Partial<Attempt>} attempt @param {Box} box
 * @param {{shuffleWidth?: number, isSlow?: boolean}} extras
 */
export function drawBar(pen, palette, attempt, { x, y, width, height }, { shuffleWidth = 0, isSlow }) {
  const [colour, shape] = ENDINGS[attempt.outcome] ?? [attempt.kind];
  fill(pen, palette[attempt.kind === "am" ? "am" : colour], x, y, width, height);
  if (!shape && shuffleWidth > 0) fill(pen, palette.shuffle, x, y, Math.min(width, shuffleWidth), height);
  if (attempt.label && height >= 11 && width >= 24) {
    const label = attempt.kind === "am" ? attempt.label : `${attempt.kind[0]}${attempt.task}`;
    const fits = pen.measureText(label).width + (shape ? 22 : 8) <= width;
    if (fits) write(pen, palette.ink, label, x + 4, y + height / 2 + 0.5);
  }
  if (!shape && !isSlow && !attempt.isSpeculative) return;
  pen.save();
  if (isSlow || attempt.isSpeculative) {
    Object.assign(pen, { strokeStyle: palette.text, lineWidth: 1.5 }).setLineDash(isSlow ? [] : [3, 2]);
    pen.strokeRect(x + 0.75, y + 0.75, Math.max(1, width - 1.5), Math.max(1, height - 1.5));
    pen.setLineDash([]);
  }
  if (shape) {
    // On a badge, which shows however small the bar is.
    const radius = height >= 11 ? 5.5 : 4;
    pen.translate(x + Math.max(width / 2, width - radius - 2), y + height / 2);
    fill(pen, palette[colour], -radius, -radius, 2 * radius, 2 * radius);
    pen.scale(radius * 0.55, radius * 0.55);
    Object.assign(pen, { strokeStyle: palette.ink, lineWidth: 0.45, lineCap: "round" }).stroke(shape);
  }
  pen.restore();
}

/** @param {HTMLCanvasElement} canvas @param {Layout} layout @param {Set<Attempt>} slow */
export function draw(canvas, layout, slow) {
  const [pen, palette] = [prepare(canvas, layout.width, layout.height), paletteOf(canvas)];
  drawAxis(pen, palette, layout);
  drawNodes(pen, palette, layout);
  for (const [row, kind] of layout.strips.entries()) drawStrip(pen, palette, layout, kind, row);
  drawMarkers(pen, palette, layout);
  const shown = layout.model.attempts.filter((attempt) => layout.shows(attempt));
  const standsOut = (attempt) => attempt.outcome in ENDINGS || attempt.isSpeculative || slow.has(attempt);
  for (const attempt of [...shown.filter((attempt) => !standsOut(attempt)), ...shown.filter(standsOut)]) {
    const box = layout.box(attempt);
    const shuffleWidth = attempt.kind === "reduce" ? layout.x(attempt.shuffled ?? Infinity) - box.x : 0;
    drawBar(pen, palette, attempt, box, { shuffleWidth, isSlow: slow.has(attempt) });
  }
}

function drawAxis(pen, palette, layout) {
  const { model, from, to, scale, bottom, width } = layout;
  const least = 72 / scale / 1000;
  const step = 1000 * (TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 43200) * 43200);
  for (let ms = Math.ceil((from - model.start) / step) * step; model.start + ms <= to; ms += step) {
    const x = layout.x(model.start + ms);
    const parts = { h: Math.floor(ms / 3600_000), min: Math.floor(ms / 60_000) % 60, s: (ms % 60_000) / 1000 };
    const label = Object.entries(parts).flatMap(([unit, count]) => (count ? [count, unit] : []));
    fill(pen, palette.border, x, MARKERS_HEIGHT, 0, bottom - MARKERS_HEIGHT + 4);
    write(pen, palette.muted, label.join(" ") || "0", x, bottom + 14, x > width - 30 ? "right" : "center");
  }
}

function drawNodes(pen, palette, { nodes, left, width, bottom }) {
  const fits = (label) => pen.measureText(label).width <= left - 6;
  // A long name first loses the domain and port that all nodes share, and then its head.
  const endings = [/\.\D.*$/, /:\d+$/].map((pattern) => nodes[0].name.match(pattern)?.[0]);
  const shared = endings.find((ending) => ending && nodes.every(({ name }) => name.endsWith(ending))) ?? "";
  let free = 0;
  for (const { name, y, height } of nodes) {
    fill(pen, palette.border, 0, y, width, 0);
    const middle = y + Math.min(height / 2, 14);
    if (middle < free) continue;
    free = middle + LABEL_HEIGHT - 3;
    let label = fits(name) ? name : name.slice(0, name.length - shared.length);
    while (label.length > 2 && !fits(label)) label = `…${label.slice(2)}`;
    write(pen, palette.muted, label, 0, middle);
  }
  fill(pen, palette.border, 0, bottom, width, 0);
}

function drawStrip(pen, palette, layout, kind, row) {
  const { samples, counts } = layout.model;
  const base = MARKERS_HEIGHT + row * (STRIP_HEIGHT + STRIP_GAP) + STRIP_HEIGHT;
  const total = Object.values(counts[kind]).reduce((sum, count) => sum + count);
  write(pen, palette.text, kind === "map" ? "Maps" : "Reduces", 0, base - STRIP_HEIGHT / 2);
  fill(pen, palette.border, layout.left, base, layout.width, 0);
  for (let x = layout.left, index = 0; x < layout.x(layout.now); x++) {
    while (samples[index + 1]?.time <= layout.time(x)) index++;
    let y = base;
    for (const [state, opacity] of Object.entries(STATE_OPACITY)) {
      const count = samples[index][kind][state];
      if (count === 0) continue;
      // A few running tasks stay visible under thousands that wait.
      const height = Math.max(1.5, (count / total) * STRIP_HEIGHT);
      y -= height;
      pen.globalAlpha = opacity;
      fill(pen, palette[kind], x, y, 1, height);
    }
  }
  pen.globalAlpha = 1;
}

function drawMarkers(pen, palette, layout) {
  const { model, from, to, width, bottom } = layout;
  const lastMapEnd = model.isDone("map") ? model.lastMapEnd : undefined;
  const markers = [["slow start", model.slowStart], ["last map", lastMapEnd]]
    .filter(([, time]) => time >= from && time <= to)
    .map(([label, time]) => ({ label, x: layout.x(time), room: pen.measureText(label).width + 8 }))
    .sort((a, b) => b.x - a.x);
  // From the right, each label goes after its line if it fits, and otherwise before.
  let limit = width;
  for (const { label, x, room } of markers) {
    for (let y = 2; y < bottom; y += 6) fill(pen, palette.text, x, y, 1, 3);
    const start = x + room <= limit ? x : Math.min(x, limit) - room;
    write(pen, palette.text, label, start + 5, 8);
    limit = Math.min(x, start);
  }
}
