// Building and updating elements. Strings only ever become text nodes, never markup.

const SVG = new Set(["svg", "g", "rect", "path", "title"]);
const PROPERTIES = ["onclick", "oninput", "onkeydown", "onpointerenter", "onpointerleave", "onfocus"];
const KEPT_ATTRIBUTES = new Set(["open", "tabindex"]); // the browser and steady.js set these
// Control characters, invisible ones, and those that would make text read in another order.
const MISLEADING =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff]|\r(?!\n)/g;

/** `h("a.mono.cut", {href}, ...children)`. Attributes are optional. Null, false and "" are left out. */
export function h(selector, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(name) || name === "checked" || name === "value") element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "tone") element.dataset.tone = value.toLowerCase();
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/**
 * Make `parent` hold `children`, changing only what differs, so that focus, selection and
 * scrolling survive. An element with a `data-key` is never reused for another key: a button
 * that is being pressed cannot come to mean another task.
 */
export function render(parent, ...children) {
  const wanted = present(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const fresh of wanted) {
    const fits = next?.nodeName === fresh.nodeName && !keyOf(next);
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : fits && next;
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || fresh, next);
    if (old) update(old, fresh);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !KEPT_ATTRIBUTES.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of PROPERTIES) old[name] = fresh[name];
  if (old instanceof HTMLInputElement) old.checked = fresh.checked;
  if (old.matches("input, textarea") && old.value !== fresh.value) old.value = fresh.value;
  render(old, ...fresh.childNodes);
}

const keyOf = (node) => node.dataset?.key;
const spelled = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;
const present = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(MISLEADING, spelled))));

export const $ = (selector) => document.querySelector(selector);
