// One log, read through the RM and followed as it grows.
import { get, poll, request } from "./api.js";
import { h, patch } from "./dom.js";
import { number } from "./format.js";
import { isActive, jobApi, jobUrl } from "./parts.js";

const TAIL_BYTES = 128 * 1024;
const MAX_SHOWN_BYTES = 1024 * 1024;
const NEWLINE = 10;

/** @param {string} id @param {string} name @param {string | null} [node] @returns {string} */
export function logUrl(id, name, node) {
  return `${jobUrl(id)}/logs/${encodeURIComponent(name)}${node ? `?${new URLSearchParams({ node })}` : ""}`;
}

/**
 * Reads on from the byte `from`, but skips ahead to a line near the end if more than `most` bytes are left.
 * @param {string} id @param {string} name @param {string | null} node @param {number} from @param {number} most
 * @returns {Promise<{start: number, body: Uint8Array, length: number}>}
 */
async function read(id, name, node, from, most) {
  const readAt = async (/** @type {number} */ start) => {
    const query = new URLSearchParams({ from: start, ...(node && { node }) });
    const { headers, body } = await request(`${jobApi(id)}/logs/${encodeURIComponent(name)}?${query}`);
    return { start, body, length: Number(headers.get("x-log-bytes")) };
  };
  const next = await readAt(from);
  if (next.length - from <= most) return next;
  const { start, body, length } = await readAt(next.length - Math.min(most, TAIL_BYTES));
  const partial = body.subarray(0, -1).indexOf(NEWLINE) + 1;
  return { start: start + partial, body: body.subarray(partial), length };
}

/** @param {string} id @param {string} name @param {number} bytes @returns {Promise<string>} */
export async function readEnd(id, name, bytes) {
  return new TextDecoder().decode((await read(id, name, null, 0, bytes)).body);
}

/** @param {HTMLElement} main @param {string} id @param {string} name */
export async function logPage(main, id, name) {
  const node = new URLSearchParams(location.search).get("node");
  const status = h("p", { class: "muted" });
  const view = h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" });
  const decoder = new TextDecoder();
  /** @type {{text: Text, start: number}[]} */
  const shown = [];
  let end = 0;

  /** @param {number} start @param {Uint8Array} body */
  function append(start, body) {
    // What is shown never has a gap.
    if (start > end) for (const { text } of shown.splice(0)) text.remove();
    shown.push({ text: view.appendChild(new Text(decoder.decode(body, { stream: true }))), start });
    end = start + body.length;
    const [top, height] = [view.scrollTop, view.scrollHeight];
    while (end - shown[0].start > MAX_SHOWN_BYTES) shown.shift().text.remove();
    if (view.scrollHeight < height) view.scrollTop = top - (height - view.scrollHeight);
  }

  document.title = `${name} · mr`;
  await poll(async () => {
    // Asked first: once the job has ended, the read that follows is the whole log.
    const job = await get(jobApi(id));
    if (!view.isConnected) {
      main.replaceChildren(h("header", {}, h("h1", {}, name), status), view);
      view.focus({ focusVisible: false });
    }
    for (let more = true; more; ) {
      const { start, body, length } = await read(id, name, node, end, end ? MAX_SHOWN_BYTES : TAIL_BYTES);
      const isAtBottom = view.scrollHeight - view.scrollTop - view.clientHeight < 8;
      if (body.length) append(start, body);
      more = body.length > 0 && end < length;
      const skipped = shown[0]?.start;
      patch(status, isActive(job) ? "Following" : `The job ${job.state === "killed" ? "was killed" : job.state}`,
        node && ` · on ${node}`, end ? ` · ${number(end)} bytes` : " · empty: nothing was written to this log, or it has expired",
        skipped > 0 && [` · the first ${number(skipped)} are left out: `, h("code", {}, `mr-client logs ${job.id} --task ${name}`), " prints all"]);
      // Last, as the status can wrap and so shrink the view.
      if (isAtBottom) view.scrollTop = view.scrollHeight;
    }
    return isActive(job);
  });
}
