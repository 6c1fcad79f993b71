// Folds a job's events, a page at a time, into attempts, lanes and counts of tasks. It touches no DOM.

/**
 * @typedef {object} Attempt
 * @property {"am"|"map"|"reduce"} kind
 * @property {string} name Of its log.
 * @property {string} label
 * @property {string} node
 * @property {number} [task]
 * @property {number} start
 * @property {number} [end]
 * @property {number} [shuffled] When a reduce had all map output.
 * @property {string} [input]
 * @property {number} [firstRecord] This and the next are in milliseconds.
 * @property {number} [cpu]
 * @property {number} [peakBytes]
 * @property {"running"|"succeeded"|"failed"|"killed"|"preempted"|"lost"|"ended"} outcome
 * @property {string} [reason]
 * @property {number} [records]
 * @property {boolean} [isSpeculative]
 * @property {Attempt[]} lane The attempts that share its row, in order of time.
 *
 * @typedef {{pending: number, scheduled: number, assigned: number, completed: number}} Counts
 * @typedef {{kind: string, state: string, counted?: string, attempts: Attempt[]}} Task
 * @typedef {{time: number, map: Counts, reduce: Counts}} Sample
 */

const noTasks = () => ({ pending: 0, scheduled: 0, assigned: 0, completed: 0 });

export class Model {
  /** @type {Attempt[]} */ attempts = [];
  /** @type {Map<string, Attempt[][]>} Each node's lanes. */ nodes = new Map();
  /** @type {Map<string, Task>} */ tasks = new Map();
  /** @type {Sample[]} */ samples = [];
  /** @type {Attempt[]} */ masters = [];
  /** @type {Set<Attempt>} */ running = new Set();
  counts = { map: noTasks(), reduce: noTasks() };
  /** @type {number|undefined} */ start;
  /** @type {number|undefined} */ slowStart;
  /** @type {number|undefined} */ lastMapEnd;
  /** @type {string|undefined} Why later attempts are missing. */ truncated;
  latest = 0;

  /** @param {string} jobId */
  constructor(jobId) {
    this.prefix = jobId.replace(/^[a-z]+/, "attempt");
  }

  /** @param {object[]} events */
  add(events) {
    for (const event of events) {
      this.start ??= event.time_ms;
      // The RM's clock and the AM's may differ, and no bar may run backwards.
      this.latest = Math.max(this.latest, event.time_ms);
      if (event.kind === "job") this.#onJob(event);
      else this.#onTask(event);
      if (this.samples.at(-1)?.time === this.latest) this.samples.pop();
      this.samples.push({ time: this.latest, map: { ...this.counts.map }, reduce: { ...this.counts.reduce } });
    }
  }

  /** @param {"map"|"reduce"} kind */
  isDone(kind) {
    const { pending, scheduled, assigned } = this.counts[kind];
    return pending + scheduled + assigned === 0;
  }

  #onJob({ event, node, container, reason }) {
    const master = this.masters.at(-1);
    if (event === "started") {
      const label = master ? `AM ${this.masters.length + 1}` : "AM";
      this.masters.push(this.#begin({ kind: "am", name: container, label, node }));
    } else if (event === "truncated") {
      this.truncated = reason;
      this.#stopTasks("its end was not recorded", "completed");
    } else if (event === "waiting") {
      if (this.running.has(master)) this.#end(master, "failed", reason);
      this.#stopTasks("its AM died", "pending");
    } else if (event === "requeued") {
      if (this.running.has(master)) this.#end(master, "killed", reason);
      this.#stopTasks("its job went back to the queue", "pending");
    } else if (["succeeded", "failed", "killed"].includes(event)) {
      // A job's failure is seldom its AM's.
      if (this.running.has(master)) this.#end(master, "ended", reason);
      this.#stopTasks("the job ended", "completed");
    }
  }

  #stopTasks(reason, state) {
    for (const attempt of this.running) if (attempt.kind !== "am") this.#end(attempt, "killed", reason);
    for (const task of this.tasks.values()) {
      if (task.state !== "completed") task.state = state;
      this.#recount(task);
    }
  }

  #onTask(event) {
    const { kind, state, node } = event;
    const key = `${kind[0]}_${String(event.task).padStart(6, "0")}`;
    const name = `${this.prefix}_${key}_${event.attempt}`;
    if (!this.tasks.has(key)) this.tasks.set(key, { kind, state: "pending", attempts: [] });
    const task = this.tasks.get(key);
    const attempt = task.attempts.find((attempt) => attempt.name === name);
    task.state = state ?? task.state;
    if (kind === "reduce" && state === "scheduled") this.slowStart ??= this.latest;
    if (state === "assigned" && !attempt) {
      const label = `${kind} ${event.task}${event.attempt ? `, attempt ${event.attempt}` : ""}`;
      const isSpeculative = task.attempts.some((twin) => this.running.has(twin));
      task.attempts.push(this.#begin({ kind, name, label, node, task: event.task, input: event.input, isSpeculative }));
    }
    if (event.milestone && attempt) this.#onMilestone(attempt, event);
    this.#recount(task);
  }

  #onMilestone(attempt, { milestone, reason, records, cpu_ms, peak_memory_bytes, first_record_ms }) {
    if (!this.running.has(attempt)) {
      if (attempt.outcome === "succeeded" && ["failed", "killed"].includes(milestone)) {
        Object.assign(attempt, { outcome: "lost", reason });
      }
      return;
    }
    Object.assign(attempt, { cpu: cpu_ms, peakBytes: peak_memory_bytes, firstRecord: first_record_ms });
    if (milestone === "shuffled") attempt.shuffled = this.latest;
    else this.#end(attempt, milestone, reason);
    if (milestone !== "succeeded") return;
    attempt.records = records;
    if (attempt.kind === "map") this.lastMapEnd = this.latest;
    // A quick reduce ends before it has reported its shuffle.
    else attempt.shuffled ??= Math.max(attempt.start, this.lastMapEnd ?? 0);
  }

  /** A task whose twin waits for a container still counts as running. */
  #recount(task) {
    const counts = this.counts[task.kind];
    if (task.counted) counts[task.counted] -= 1;
    task.counted = task.attempts.some((attempt) => this.running.has(attempt)) ? "assigned" : task.state;
    counts[task.counted] += 1;
  }

  #begin(fields) {
    const node = fields.node ?? "";
    if (!this.nodes.has(node)) this.nodes.set(node, []);
    const lanes = this.nodes.get(node);
    const lane = lanes.find((lane) => !this.running.has(lane.at(-1))) ?? [];
    if (lane.length === 0) lanes.push(lane);
    const attempt = { ...fields, node, lane, start: this.latest, outcome: "running" };
    lane.push(attempt);
    this.attempts.push(attempt);
    this.running.add(attempt);
    return attempt;
  }

  #end(attempt, outcome, reason) {
    Object.assign(attempt, { end: this.latest, outcome, reason });
    this.running.delete(attempt);
  }
}
