// Where the reader was on each page, so that Back, Esc and reloading return there.

import { addressOf } from "./address.js";
import { byKey } from "./dom.js";

const places = withStorage(() => JSON.parse(sessionStorage.getItem("strop places"))) ?? {};
history.scrollRestoration = "manual";

/** A browser may deny storage to a file, and then nothing outlasts a reload. */
export function withStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

export function keepPlace(page, address) {
  places[page] = { address, top: scrollY, key: document.activeElement.dataset.key };
  withStorage(() => sessionStorage.setItem("strop places", JSON.stringify(places)));
}

/** The list of runs as it was left, with its search, order and page. */
export const listAddress = () => places[addressOf([])]?.address || addressOf([]);

/** Scroll to where this address was left, as soon as its `node` has grown that far. */
export function returnToPlace(page, node, signal) {
  const { address, top, key } = places[page] ?? {};
  scrollTo(0, 0);
  if ((address || page) !== (location.hash || page) || !(top || key)) return;
  const observer = new ResizeObserver(() => {
    const focused = key && byKey(node, key);
    scrollTo(0, top);
    if (focused) focused.focus({ preventScroll: true });
    if (Math.abs(scrollY - top) < 1 && (focused || !key)) observer.disconnect();
  });
  const giveUp = () => observer.disconnect();
  observer.observe(node);
  signal.addEventListener("abort", giveUp);
  for (const type of ["wheel", "pointerdown", "keydown"])
    addEventListener(type, giveUp, { once: true, passive: true, signal });
}
