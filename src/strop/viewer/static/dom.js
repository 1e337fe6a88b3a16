// Building elements. A string is only ever a text node, so nothing in a log can be markup.

// Control codes are invisible, and direction overrides make text read as something it is not.
const HIDDEN_CODES = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const spellOut = (code) => `\\u${code.charCodeAt(0).toString(16).padStart(4, "0")}`;

const nodesOf = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : `${child}`.replace(HIDDEN_CODES, spellOut)));

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag || "div");
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value == null || (value === false && !name.startsWith("aria-"))) continue;
    if (name === "class") classes.push(value);
    else if (name === "style")
      for (const pair of Object.entries(value)) node.style.setProperty(...pair);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  if (classes.length) node.setAttribute("class", classes.join(" "));
  node.append(...nodesOf(children));
  return node;
}

/** An element, as in `h("a.quiet", { href }, "text", child)`. Null and false children are left out. */
export const h = (selector, ...children) =>
  build((tag) => document.createElement(tag), selector, children);

export const svg = (selector, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

const SCROLLERS = ".scroller, .timeline, .lineage, .diff";

/**
 * Replace an element's children. Focus moves to the new element that has the same `data-key`, and
 * what scrolls by itself stays where it was.
 */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrollers = () => [...parent.querySelectorAll(SCROLLERS)];
  const before = scrollers().map((node) => [node.className, node.scrollLeft, node.scrollTop]);
  parent.replaceChildren(...nodesOf(children));
  scrollers().forEach((node, n) => {
    const [kind, left, top] = before[n] ?? [];
    if (kind === node.className && (left || top)) node.scrollTo(left, top);
  });
  if (key) byKey(parent, key)?.focus({ preventScroll: true });
  return parent;
}

export const byKey = (parent, key) => parent.querySelector(`[data-key="${CSS.escape(key)}"]`);

/** Scroll a frame, and nothing around it, so that an element of it is in sight. */
export function reveal(frame, selector) {
  const [outer, inner] = [frame, frame?.querySelector(selector)].map((node) =>
    node?.getBoundingClientRect(),
  );
  if (!inner) return;
  const shift = (from, to) =>
    inner[from] < outer[from] || inner[to] > outer[to]
      ? (inner[from] + inner[to] - outer[from] - outer[to]) / 2
      : 0;
  frame.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

// A click is lost if its element is replaced while the button is down, so that redrawing waits.
const waiting = new Map();
let pressed = null;
addEventListener("pointerdown", ({ target, button }) => (pressed = button ? null : target));
for (const type of ["pointerup", "pointercancel", "keyup", "blur"])
  addEventListener(type, () => {
    pressed = null;
    setTimeout(() => [...waiting.values()].forEach((retry) => retry()));
  });

/** A `fill` that does nothing while its inputs are the same, or it is being clicked or chosen in. */
export function refill(parent, inputs, draw) {
  waiting.delete(parent);
  if (parent.contains(pressed) && parent.drawnAt === location.hash)
    return void waiting.set(parent, () => refill(parent, inputs, draw));
  if (
    CSS.supports("selector(:open)") &&
    parent.querySelector("select:open") &&
    parent.drawnAt === location.hash
  )
    return;
  const seen = JSON.stringify(inputs);
  if (parent.drawnFrom !== seen) fill(parent, draw());
  Object.assign(parent, { drawnFrom: seen, drawnAt: location.hash });
}
