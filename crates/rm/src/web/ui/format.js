// Numbers and times as people read them.

/** @param {number} n @returns {string} */
export function number(n) {
  return n.toLocaleString("en-US", { maximumFractionDigits: 1 });
}

/** @param {number} n @param {string} noun @returns {string} */
export function count(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number} ms @returns {string} */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 10_000) return `${number(ms / 1000)} s`;
  const seconds = Math.round(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** @param {number} mb @returns {string} */
export function memory(mb) {
  return mb > 0 && mb < 1024 ? `${number(mb)} MB` : `${number(mb / 1024)} GB`;
}

/** @param {number} ms Since 1970. @returns {string} */
export function moment(ms) {
  return new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}
