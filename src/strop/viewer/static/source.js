// Where documents come from: the server, or the elements that an exported file holds them in.

const embedded = new Map(
  [...document.querySelectorAll("script[data-address]")].map((node) => [
    JSON.stringify(JSON.parse(node.dataset.address)),
    node,
  ]),
);

export const isExport = embedded.size > 0;

/** The server does not answer. */
export class Unreachable extends Error {}

/** The document at an address such as `"run", file, offset`. */
export async function load(...parts) {
  const address = parts.map(String);
  const query = new URLSearchParams(address.map((part) => ["at", part]));
  const found = await (isExport ? unpack(address) : request(`data?${query}`));
  if (found.problem) throw new Error(found.problem);
  return found;
}

/** Have the server keep a label. */
export async function sendLabel(label) {
  const { problem } = await request("label", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(label),
    referrerPolicy: "same-origin", // or some browsers would not say which page it is from
  });
  if (problem) throw new Error(problem);
}

async function request(url, options) {
  try {
    const response = await fetch(url, options);
    return await response.json();
  } catch {
    throw new Unreachable(
      "The viewer has stopped. Start it again with strop view, and open the new address.",
    );
  }
}

function unpack(address) {
  const node = embedded.get(JSON.stringify(address));
  if (!node && address[0] === "compare")
    throw new Error(
      "This file has too many runs to hold every comparison. For this one, use strop view, or " +
        `export just ${address[1]} and ${address[2]}.`,
    );
  if (!node) throw new Error("This file does not hold that page.");
  const bytes = Uint8Array.from(atob(node.textContent), (byte) => byte.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

/** How soon a page wants to look again, in milliseconds. */
export const PACE = { now: 0, live: 700, idle: 2500 };

/** Run `step` until the page is left. It returns a `PACE`. An export is read only once. */
export async function keepLooking(signal, step) {
  while (!signal.aborted) {
    const began = performance.now();
    const pause = await step();
    if (pause === PACE.now) continue;
    if (isExport) return;
    const rest = Math.max(pause, 2 * (performance.now() - began));
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}
