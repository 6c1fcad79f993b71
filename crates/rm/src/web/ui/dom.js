// Builds elements and keeps them current. Strings only ever become text nodes, so users' text stays text.

/** @typedef {Node | string | number | false | null | undefined | Child[]} Child */

/** @param {Child[]} children @returns {Node[]} */
function toNodes(children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * Makes an element. An attribute that is false or null is left out, `onNAME` adds a listener, and `style` is an
 * object of CSS properties, as the content security policy forbids the attribute.
 * @param {string} tag @param {Record<string, any> | null} [attributes] @param {...Child} children
 * @returns {HTMLElement}
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...toNodes(children));
  return element;
}

/**
 * Gives `parent` these children, touching only what differs, so that focus, selection and scroll survive.
 * Children are matched by `data-key`, or else in order by tag. A kept element keeps its first listeners.
 * @param {Element} parent @param {...Child} children
 */
export function patch(parent, ...children) {
  const identity = (/** @type {any} */ node) => `${node.nodeName} ${node.dataset?.key}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const pairs = toNodes(children).map((fresh) => [unused.get(identity(fresh))?.shift(), fresh]);
  // Removing first means that no kept node has to move, which would blur it.
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [kept, fresh] of pairs) {
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? fresh, next);
    if (kept && !kept.isEqualNode(fresh)) copy(fresh, kept);
  }
}

/** @param {any} fresh @param {any} kept */
function copy(fresh, kept) {
  if (kept instanceof Text) {
    kept.data = fresh.data;
    return;
  }
  for (const name of kept.getAttributeNames()) if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") kept.style.cssText = value;
    else if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  patch(kept, ...fresh.childNodes);
}
