// The cluster page: capacity, nodes, queues and jobs.
import { banner, get, poll } from "./api.js";
import { h, patch } from "./dom.js";
import { count, duration, memory, moment, number } from "./format.js";
import { badge, bar, card, isActive, jobUrl, notice, table } from "./parts.js";

const PAGE_JOBS = 25;
/** More than these scroll, so that the jobs stay within reach. */
const FEW_NODES = 6;
const JOB_STATES = ["waiting", "running", "succeeded", "failed", "killed"];

/** @param {HTMLElement} main */
export async function clusterPage(main) {
  const [above, list] = [h("div"), h("div", { class: "stack" })];
  const address = new URLSearchParams(location.search);
  const filter = {
    q: address.get("q") ?? "",
    state: JOB_STATES.find((state) => state === address.get("state")) ?? "",
    offset: Math.max(0, parseInt(address.get("offset"), 10) || 0),
  };
  const query = () => new URLSearchParams(Object.entries(filter).filter(([, value]) => value)).toString();

  /** @param {Partial<typeof filter>} change */
  function choose(change) {
    Object.assign(filter, { offset: 0 }, change);
    history.replaceState(null, "", query() ? `?${query()}` : location.pathname);
    refresh().catch((error) => banner(error.message));
  }

  const controls = h("div", { class: "row filter", role: "search" },
    h("input", {
      type: "search", value: filter.q, placeholder: "Filter", "aria-label": "Filter jobs by name, id, user or queue",
      size: 26, maxlength: 200, oninput: (event) => choose({ q: event.target.value }),
    }),
    h("select", { "aria-label": "State", onchange: (event) => choose({ state: event.target.value }) },
      h("option", { value: "" }, "Any state"),
      JOB_STATES.map((state) => h("option", { selected: state === filter.state }, state))));
  const jobs = h("section", { class: "card", "aria-label": "Jobs" },
    h("div", { class: "row spread" }, h("h2", {}, "Jobs"), controls), list);

  /** @param {any} page */
  function pager(page) {
    const turn = (/** @type {string} */ label, /** @type {number} */ by, /** @type {boolean} */ isPossible) =>
      h("button", {
        // Unlike `disabled`, this leaves the focus on the button at the last page.
        "aria-disabled": !isPossible && "true",
        onclick: ({ target }) => target.ariaDisabled || choose({ offset: Math.max(0, filter.offset + by) }),
      }, label);
    const last = filter.offset + page.jobs.length;
    return h("div", { class: "row end", "data-key": "pager" },
      h("span", { class: "muted" }, `${number(filter.offset + 1)}–${number(last)} of ${number(page.matching)}`),
      turn("Newer", -PAGE_JOBS, filter.offset > 0), turn("Older", PAGE_JOBS, last < page.matching));
  }

  async function refresh() {
    const asked = query();
    const [cluster, page] = await Promise.all([get("/api/cluster"), get(`/api/jobs?limit=${PAGE_JOBS}&${asked}`)]);
    if (asked !== query()) return;
    if (filter.offset && !page.jobs.length) return choose({});
    controls.hidden = !page.known;
    patch(above, summary(cluster), cluster.nodes.length > 0 && card("Nodes", nodeTable(cluster)), card("Queues", queueTable(cluster)));
    patch(list, page.jobs.length ? [jobTable(page), page.jobs.length < page.matching && pager(page)] : noJobs(cluster, page));
    if (!jobs.isConnected) main.replaceChildren(above, jobs);
  }

  document.title = "Cluster · mr";
  await poll(refresh);
}

/** @param {any} cluster @returns {string} */
const connection = (cluster) => `--rm ${cluster.rm}${cluster.uses_tls ? " --tls-ca CA_FILE" : ""}`;

/** @param {any} cluster */
function summary(cluster) {
  const tile = (/** @type {string} */ title, /** @type {string} */ figure, /** @type {string} */ unit, detail) =>
    h("div", { class: "card tight" },
      h("h2", { class: "small" }, title), h("p", { class: "figure" }, figure, h("span", {}, ` ${unit}`)), detail);
  const small = (/** @type {string} */ text) => h("p", { class: "small" }, text);
  const working = cluster.nodes.filter((node) => node.state === "running").length;
  return [
    h("div", {}, h("h1", {}, "Cluster"), h("p", { class: "muted" },
      `${cluster.rm} · version ${cluster.version} · up ${duration(cluster.now_ms - cluster.started_ms)}`,
      cluster.user && ` · signed in as ${cluster.user}`)),
    h("div", { class: "tiles" },
      tile("Active jobs", number(cluster.running_jobs), "running", small(`${number(cluster.waiting_jobs)} waiting`)),
      tile("Healthy nodes", number(working), `of ${number(cluster.nodes.length)}`, small(count(cluster.containers, "container"))),
      tile("Memory", memory(cluster.used_memory_mb), `of ${memory(cluster.memory_mb)}`,
        bar(cluster.memory_mb, { running: cluster.used_memory_mb })),
      tile("Vcores", number(cluster.used_vcores), `of ${number(cluster.vcores)}`,
        bar(cluster.vcores, { running: cluster.used_vcores }))),
    !cluster.nodes.length && notice("warning", "No nodes yet",
      h("p", {}, "Jobs wait until a node joins. Run this on each machine that should do work, with the cluster's token:"),
      h("pre", {}, `mr-nm ${connection(cluster)} --token-file TOKEN_FILE`,
        cluster.uses_tls && " --tls-cert CERT_FILE --tls-key KEY_FILE")),
  ];
}

/** @param {any} cluster @param {any} page */
function noJobs(cluster, page) {
  if (page.known) return h("p", { class: "empty muted" }, "No job matches this filter.");
  return h("div", { class: "stack empty" },
    h("p", { class: "muted" }, "No jobs yet. Submit a first one, and it appears here:"),
    h("pre", {}, `mr-client submit ${connection(cluster)} sleep --maps 8 --map-ms 3000`));
}

/** @param {any} page */
function jobTable(page) {
  const progress = (/** @type {any} */ job, /** @type {any} */ tasks, /** @type {number} */ total) => total
    ? [`${number(tasks.completed - tasks.failed)} / ${number(total)}${tasks.failed ? `, ${number(tasks.failed)} failed` : ""}`,
      bar(100, { [job.state]: tasks.percent })]
    : h("span", { class: "muted" }, "–");
  return table(page.jobs, (job) => job.id, [
    ["Job", (job) => [
      h("a", { href: jobUrl(job.id) }, job.name || job.id),
      h("p", { class: "small" }, job.id),
      isActive(job) && job.waiting_for && h("p", { class: "small" }, `Waiting for ${job.waiting_for}`)]],
    ["State", (job) => badge(job.state)],
    ["Maps", (job) => progress(job, job.map_tasks, job.maps), "wide"],
    ["Reduces", (job) => progress(job, job.reduce_tasks, job.reduces), "wide"],
    ["User", (job) => job.user, "wide"],
    ["Queue", (job) => job.queue, "wide"],
    ["Submitted", (job) => h("span", { class: "muted" }, moment(job.submitted_ms)), "wide"],
    ["Time", (job) => duration((job.finished_ms ?? page.now_ms) - job.submitted_ms), "wide"],
    ["Vcore·s", (job) => number(job.vcore_seconds ?? 0), "wide"],
  ]);
}

/** @param {number} used @param {number} total @param {(n: number) => string} format */
const use = (used, total, format) => [`${format(used)} / ${format(total)}`, bar(total, { running: used })];

/** @param {any} cluster */
function nodeTable(cluster) {
  const isWell = (/** @type {any} */ node) => node.state === "running";
  const nodes = cluster.nodes.toSorted((a, b) => isWell(a) - isWell(b));
  return h("div", { class: "bounded", tabindex: nodes.length > FEW_NODES && 0 }, table(nodes, (node) => node.id, [
    ["Node", (node) => [node.id, node.problem && h("p", { class: "small error" }, node.problem)]],
    ["Health", (node) => [
      badge(node.state === "running" ? "healthy" : node.state),
      node.state === "lost" && h("p", { class: "small" }, `silent for ${duration(cluster.now_ms - node.heard_ms)}`)]],
    ["Memory", (node) => use(node.used_memory_mb, node.memory_mb, memory)],
    ["Vcores", (node) => use(node.used_vcores, node.vcores, number), "wide"],
    ["Containers", (node) => number(node.containers), "wide"],
    ["Jobs", (node) => number(node.jobs), "wide"],
    ["Failed in 1 h", (node) => number(node.recent_failures), "wide"],
  ]));
}

/** @param {any} cluster */
function queueTable(cluster) {
  return table(cluster.queues, (queue) => queue.name, [
    ["Queue", (queue) => queue.name],
    ["Share", (queue) => `${number(100 * queue.share)}%`, "wide"],
    ["Memory", (queue) => use(queue.used_memory_mb, queue.max_memory_mb ?? cluster.memory_mb, memory)],
    ["Vcores", (queue) => use(queue.used_vcores, queue.max_vcores ?? cluster.vcores, number), "wide"],
    ["Running", (queue) => number(queue.running_jobs)],
    ["Waiting", (queue) => number(queue.waiting_jobs)],
    ["Who waits", (queue) => h("span", { class: "wrap muted" }, queue.waiting_users.join(", ")), "wide"],
  ]);
}
