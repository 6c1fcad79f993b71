// Says in words what made a job slow.

import { duration, number } from "./format.js";

/**
 * @typedef {import("./timeline-model.js").Model} Model
 * @typedef {import("./timeline-model.js").Attempt} Attempt
 * @typedef {{topic: string, attempt: Attempt, text: string}} Finding The text follows the attempt's label.
 */

const STRAGGLER_RATIO = 2;
const SKEW_RATIO = 3;
// Smaller differences are not worth an operator's time.
const MIN_LAG_MS = 2000;
const MIN_EXCESS_RECORDS = 1000;

const times = (ratio) => `${ratio.toFixed(ratio < 10 ? 1 : 0)}×`;
const because = ({ reason }) => (reason ? `: ${reason}` : ".");

/** The worst or earliest of each topic comes first. @param {Model} model @param {number} now @returns {Finding[]} */
export function findings(model, now) {
  const each = (topic, applies, text) =>
    model.attempts.filter(applies).map((attempt) => ({ topic, attempt, text: text(attempt) }));
  const lasted = ({ start, end, node }) => `after ${duration(end - start)} on ${node}`;
  const twinResults = { running: "is still running", succeeded: "won", lost: "won" };
  return [
    ...[...stragglers(model, "map", now), ...stragglers(model, "reduce", now)].sort((a, b) => b.lag - a.lag),
    ...skewedReduces(model),
    ...each(
      "Failure",
      (attempt) => attempt.outcome === "failed",
      (attempt) => `failed ${lasted(attempt)}${because(attempt)}`,
    ),
    ...each("Retry", ({ outcome }) => outcome === "lost", (lost) => `lost its output on ${lost.node}${because(lost)}`),
    ...interrupted(model).map((attempt) => ({
      topic: "Retry",
      attempt,
      text: `was killed ${lasted(attempt)} and its task ran again${because(attempt)}`,
    })),
    ...each(
      "Preemption",
      ({ outcome }) => outcome === "preempted",
      (attempt) => `gave its room to maps ${lasted(attempt)}.`,
    ),
    ...each(
      "Speculation",
      ({ isSpeculative }) => isSpeculative,
      ({ node, outcome }) => `was started on ${node} to race a slow one, and ${twinResults[outcome] ?? "did not win"}.`,
    ),
  ];
}

/** Killed attempts that a later one replaced, as when a node is lost. */
function interrupted(model) {
  return [...model.tasks.values()].flatMap(({ attempts }) =>
    attempts.filter(({ outcome, end }) => outcome === "killed" && attempts.at(-1).start >= end),
  );
}

function stragglers(model, kind, now) {
  const attempts = model.attempts.filter((attempt) => attempt.kind === kind);
  const finished = attempts.filter(({ outcome }) => outcome === "succeeded");
  const works = Float64Array.from(finished, (attempt) => model.work(attempt, now)).sort();
  if (works.length === 0) return [];
  const median = works[(works.length - 1) >> 1];
  const least = Math.max(median * STRAGGLER_RATIO, median + MIN_LAG_MS);
  return attempts
    .filter(({ outcome, isSpeculative }) => outcome !== "failed" && !isSpeculative)
    .filter((attempt) => model.work(attempt, now) >= least)
    .map((attempt) => {
      const work = model.work(attempt, now);
      const verb = { running: "has run for", succeeded: "took" }[attempt.outcome] ?? "ran for";
      const wait = attempt.start + work < (attempt.end ?? now) ? ", not counting its wait for maps" : "";
      const text = `${verb} ${duration(work)} on ${attempt.node}${wait}; the median ${kind} took ${duration(median)}.`;
      return { topic: "Straggler", attempt, text, lag: work - median };
    });
}

/** Waits for every reduce, since the mean of the first to finish is too low. */
function skewedReduces(model) {
  if (!model.isDone("reduce")) return [];
  const reduces = model.attempts.filter(({ kind, outcome }) => kind === "reduce" && outcome === "succeeded");
  const mean = reduces.reduce((sum, { records }) => sum + records, 0) / reduces.length;
  // One of a few reduces can hardly have three times the mean.
  const ratio = Math.min(SKEW_RATIO, (reduces.length + 1) / 2);
  return reduces
    .filter(({ records }) => records >= Math.max(mean * ratio, mean + MIN_EXCESS_RECORDS))
    .sort((a, b) => b.records - a.records)
    .map((attempt) => ({
      topic: "Skew",
      attempt,
      text: `read ${number(attempt.records)} records, ${times(attempt.records / mean)} the mean of ${number(Math.round(mean))}.`,
    }));
}
