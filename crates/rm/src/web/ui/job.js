// The job page: how the job is doing and why, then what it is.
import { get, poll, request } from "./api.js";
import { h, patch } from "./dom.js";
import { count, duration, memory, moment, number } from "./format.js";
import { logUrl, readEnd } from "./log.js";
import { badge, bar, card, isActive, jobApi, jobUrl, notice, table } from "./parts.js";
import { createTaskTable } from "./tasks.js";
import { createTimeline } from "./timeline.js";

/** @typedef {{text: string, isRead: boolean}} Stderr The text is the error if the log was not read. */

const TASK_STATES = ["pending", "scheduled", "assigned", "completed"];
const MAX_LOGS = 50;
/** A browser draws no more at a useful pace. */
const MAX_EVENTS = 500_000;
/** Events are read for this long between two updates of the rest of the page. */
const READING_MS = 1000;
const CUT_SHORT = `it shows the first ${number(MAX_EVENTS)} events, and "mr-client events" has the others`;
const NO_DETAILS = { phases: [], findings: [], unlisted_findings: {}, stragglers: [] };
const STDERR_BYTES = 8192;
const STDERR_LINES = 15;

/** @param {HTMLElement} main @param {string} id */
export async function jobPage(main, id) {
  const [above, below] = [h("div"), h("div")];
  const dialog = killDialog(id);
  let settings, timeline, taskTable;
  let nextEvent = 0;

  await poll(async () => {
    const job = await get(jobApi(id));
    document.title = `${job.name} · ${job.state} · mr`;
    const progress = () => h("div", { class: "columns" }, tasks("Maps", job.maps, job.map_tasks), tasks("Reduces", job.reduces, job.reduce_tasks));
    if (job.redacted) {
      const why = notice("pending", "Another user's job", h("p", {}, "Only its owner and admins see its commands, logs and errors."));
      patch(above, heading(job, dialog), waitsAndWarnings(job), progress(), why);
      if (!above.isConnected) main.replaceChildren(above);
      return isActive(job);
    }
    // The rest of the page is worth showing even if the RM cannot read these.
    const part = (/** @type {string} */ name) => get(`${jobApi(id)}/${name}`).catch((error) => (error.status ? { ...NO_DETAILS, error } : Promise.reject(error)));
    if (!settings || settings.error) settings = await part("settings");
    const details = await part("details");
    const siblings = job.pipeline && await get(`/api/jobs?tag=${encodeURIComponent(job.pipeline)}`);
    timeline ??= createTimeline(job.id);
    taskTable ??= createTaskTable(job.id);
    const draw = (/** @type {Stderr | undefined} */ stderr = undefined) => {
      patch(above, heading(job, dialog), cause(job, stderr), waitsAndWarnings(job), pipeline(job, siblings), progress());
      patch(below, h("div", { class: "columns" }, mode(job), program(details)),
        logs(job, timeline.logs()), counters(job), properties(settings));
    };
    if (!above.isConnected) {
      draw();
      main.replaceChildren(above, card("Timeline", timeline.element), taskTable.element, below, dialog);
    }
    let more = nextEvent < MAX_EVENTS;
    for (const until = Date.now() + READING_MS; more && Date.now() < until; ) {
      const page = await get(`${jobApi(id)}/events?from=${nextEvent}`);
      timeline.add(page.events);
      more = page.next > nextEvent && page.next < page.total && page.next < MAX_EVENTS;
      nextEvent = page.next;
      if (nextEvent >= MAX_EVENTS) timeline.add([{ kind: "job", event: "truncated", time_ms: 0, reason: CUT_SHORT }]);
    }
    timeline.update(job, details);
    taskTable.update(timeline.attempts, job.finished_ms ?? job.now_ms);
    draw();
    if (isActive(job) || more) return true;
    dialog.close();
    if (job.culprit) draw(await readEnd(id, job.culprit, STDERR_BYTES)
      .then((text) => ({ text, isRead: text !== "" }), (error) => ({ text: error.message, isRead: false })));
    return false;
  });
}

/** @param {string} id @returns {HTMLDialogElement} */
function killDialog(id) {
  const problem = h("p", { class: "error", role: "alert" });
  const kill = () => request(`/ws/v1/cluster/apps/${encodeURIComponent(id)}/state`, "PUT", { state: "KILLED" })
    .then(() => dialog.close(), (error) => patch(problem, error.message));
  const dialog = h("dialog", { "aria-label": "Kill this job?", onclose: () => patch(problem) },
    h("div", { class: "stack" },
      h("h2", {}, "Kill this job?"),
      h("p", { class: "muted" }, "Its tasks stop and their work is discarded. This cannot be undone."),
      problem,
      h("div", { class: "row end" },
        h("button", { autofocus: true, onclick: () => dialog.close() }, "Keep running"),
        h("button", { class: "primary failed", onclick: kill }, "Kill"))));
  return dialog;
}

/** @param {any} job @param {HTMLDialogElement} dialog */
function heading(job, dialog) {
  const { containers, memory_mb, vcores, memory_mb_seconds, vcore_seconds } = job.usage;
  const elapsed = duration((job.finished_ms ?? job.now_ms) - job.submitted_ms);
  // One element each, so that the clock's tick leaves a selection in the others alone.
  const facts = [
    ["User", job.user], ["Queue", job.priority ? `${job.queue}, priority ${job.priority}` : job.queue], ["Submitted", moment(job.submitted_ms)],
    [isActive(job) ? "Elapsed" : "Took", elapsed],
    isActive(job)
      ? ["Holds", `${count(containers, "container")}, ${memory(memory_mb)}, ${count(vcores, "vcore")}`]
      : ["Used", `${number(memory_mb_seconds / 1024)} GB·s, ${number(vcore_seconds)} vcore·s`],
  ];
  return h("header", { class: "stack tight" },
    h("div", { class: "row spread" },
      h("div", { class: "row" }, h("h1", {}, job.name || job.id), h("span", { role: "status" }, badge(job.state))),
      isActive(job) && !job.redacted && h("button", { class: "danger", onclick: () => dialog.showModal() }, "Kill job")),
    h("p", { class: "row meta" }, facts.map(([name, value]) => h("span", {}, h("span", { class: "muted" }, name), " ", value))));
}

/** @param {any} job @param {Stderr | undefined} stderr The end of the culprit's. */
function cause(job, stderr) {
  if (!job.diagnostics) return null;
  const title = { failed: "Why it failed", killed: "Why it was killed" }[job.state] ?? "Diagnostics";
  // The log itself follows, so the quotation of it would only repeat.
  const text = (stderr?.isRead && job.diagnostics_without_stderr) || job.diagnostics;
  return notice(job.state, title, h("p", {}, text), job.culprit && h("div", { class: "stack tight stderr" },
    h("div", { class: "row spread" },
      h("h3", {}, `End of stderr, ${job.culprit.split("_").slice(3).join("_")}`), h("a", { href: logUrl(job.id, job.culprit) }, "Whole log")),
    h("pre", {}, stderr === undefined ? "Loading…" : stderr.text.trimEnd().split("\n").slice(-STDERR_LINES).join("\n") || "(empty)")));
}

/** @param {any} job */
function waitsAndWarnings(job) {
  return [
    isActive(job) && job.waiting_for && notice("waiting", "Waiting for", h("p", {}, job.waiting_for)),
    job.warnings.length > 0 && notice("warning", "Warnings", job.warnings.map((text) => h("p", {}, text))),
  ];
}

/** @param {any} job @param {any} page The jobs with its tag, newest first. */
function pipeline(job, page) {
  return page && card("Pipeline", table([...page.jobs].reverse(), (one) => one.id, [
    ["Steps", (one) => (one.id === job.id ? h("strong", {}, one.name) : h("a", { href: jobUrl(one.id) }, one.name))],
    ["State", (one) => badge(one.state)],
    ["Time", (one) => duration((one.finished_ms ?? page.now_ms) - one.submitted_ms), "wide"],
  ]));
}

/** @param {string} title @param {number} total @param {Record<string, number>} counts */
function tasks(title, total, counts) {
  const { completed, assigned, scheduled, percent } = counts;
  const notes = ["kept", "failed"].filter((what) => counts[what]).map((what) => ` · ${number(counts[what])} ${what}`).join("");
  return h("section", { class: "card", "aria-label": title },
    h("div", { class: "row spread" }, h("h2", {}, title),
      h("span", { class: "muted" }, total ? `${count(total, "task")} · ${Math.floor(percent)}% done${notes}` : "none")),
    bar(total, { completed, assigned, scheduled }),
    h("dl", { class: "states" }, TASK_STATES.map((state) =>
      h("div", { class: state }, h("dt", {}, state), h("dd", { class: !counts[state] && "muted" }, number(counts[state]))))));
}

/** @param {any} job */
function mode(job) {
  if (!job.mode) return card("Mode", h("p", { class: "muted" }, isActive(job) ? "Not decided yet." : "The job ended before it had one."));
  const condition = (/** @type {{holds: boolean, text: string}} */ { holds, text }) =>
    h("li", { class: holds ? "succeeded" : "warning" },
      h("span", { role: "img", "aria-label": holds ? "holds" : "does not hold" }, holds ? "✓" : "✕"), text);
  return card("Mode",
    h("p", {}, h("strong", {}, job.mode === "uber" ? "Uber" : "Containers"),
      job.mode === "uber" ? ": all tasks run inside the AM." : ": tasks run on the nodes, outside the AM."),
    job.uber_conditions.length
      ? [h("p", { class: "small" }, "A job is uber only if all of these hold"),
        h("ul", { class: "conditions" }, job.uber_conditions.map(condition))]
      : h("p", { class: "muted" }, job.mode_reason));
}

/** @param {any} details */
function program(details) {
  if (details.error) return card("What it runs", h("p", { class: "error" }, details.error.message));
  const fact = (/** @type {string} */ name, /** @type {string} */ text) =>
    text && [h("dt", {}, name), h("dd", {}, h("code", {}, text))];
  return card("What it runs", h("dl", { class: "facts" },
    details.program.map(({ role, command }) => fact(role, command)),
    fact(details.may_have_more_inputs ? "first inputs" : "input", details.inputs.join("\n")), fact("output", details.output)));
}

/** @param {any} job @param {{name: string, node: string, label: string, outcome: string}[]} all */
function logs(job, all) {
  return all.length > 0 && card("Logs",
    table(all.slice(0, MAX_LOGS), (log) => log.name, [
      ["Log", (log) => h("a", { href: logUrl(job.id, log.name, log.node) }, log.label)],
      ["Node", (log) => log.node, "wide"],
      ["Outcome", (log) => h("span", { class: "wrap muted" }, log.outcome)],
    ]),
    all.length > MAX_LOGS && h("p", { class: "small" }, `The timeline links to ${number(all.length - MAX_LOGS)} more.`));
}

/** @param {any} job */
function counters(job) {
  const groups = Object.entries(job.counters).map(([group, values]) =>
    h("div", { "data-key": group }, h("h3", {}, group), h("dl", {}, Object.entries(values).map(([name, value]) =>
      h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, number(value)))))));
  return groups.length > 0 && card("Counters", h("div", { class: "counters" }, groups));
}

/** @param {any} settings */
function properties(settings) {
  const value = (/** @type {string | null} */ text, /** @type {string} */ absent) =>
    text === null ? h("span", { class: "muted" }, absent) : h("code", { class: "wrap" }, text);
  return settings.properties?.length > 0 && card("Properties that differ from the defaults",
    table(settings.properties, (property) => property.key, [
      ["Property", (property) => h("code", {}, property.key)],
      ["Value", (property) => value(property.value, "secret, hidden")],
      ["Default", (property) => value(property.default, "–"), "wide"],
    ]));
}
