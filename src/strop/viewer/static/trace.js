// A trace: the timeline of its calls, and what one call was given and gave back.

import { changed } from "./address.js";
import { h } from "./dom.js";
import { brief, count, duration, plural } from "./format.js";
import { byline, notice, picture, tag } from "./widgets.js";

const LONG = { lines: 16, characters: 1600 };
const TURNS_IN_VIEW = { first: 1, last: 3 };
// The notes that are true or false and matter at a glance.
const FLAGS = ["escalated", "discarded", "batched"];

const flagsOf = ({ notes }) =>
  notes.filter(([name, text]) => FLAGS.includes(name) && text === "true").map(([name]) => name);

export function timeline(events, chosen) {
  const end =
    events.reduce((latest, event) => Math.max(latest, event.start_ms + event.duration_ms), 0) || 1;
  const children = Map.groupBy(events.keys(), (n) => events[n].parent);
  // Calls that ran side by side are interleaved in the log, and are set under their callers here.
  const lines = (parent, depth) =>
    (children.get(parent) ?? []).map((n) => [line(n, depth), lines(n, depth + 1)]);
  const line = (n, depth) => {
    const { kind, name, path, error, usage, start_ms: start, duration_ms: length } = events[n];
    const style = {
      "--depth": depth,
      "--start": `${(100 * start) / end}%`,
      "--length": `${(100 * length) / end}%`,
    };
    return h(
      "a.call",
      {
        href: changed({ call: n }),
        class: [kind, error && "failed", ...flagsOf(events[n])].filter(Boolean).join(" "),
        style,
        "aria-current": events[n] === chosen,
        "data-key": `call ${n}`,
      },
      h(
        "span.who",
        h("span.kind", kind),
        name !== kind && `${name} `,
        kind === "module" && h("span.faint", path),
        error && h("span.bad", " failed"),
        flagsOf(events[n]).map((flag) => h("span.flag", flag)),
      ),
      h("span.track"),
      h("span.faint", usage?.total_tokens != null && `${brief(usage.total_tokens)} tok`),
      h("span.soft", duration(length)),
    );
  };
  return h("nav.timeline", { "aria-label": "Calls" }, lines(null, 0));
}

export function callDetail(event, { prompts, files }) {
  const { kind, name, path, usage, error, notes, inputs, outputs } = event;
  const prompt = prompts[event.prompt];
  const facts = byline(
    path,
    usage?.total_tokens != null &&
      `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`,
    usage?.cached_input_tokens > 0 && `${count(usage.cached_input_tokens)} cached`,
    usage?.reasoning_tokens > 0 && `${count(usage.reasoning_tokens)} reasoning`,
    usage?.cost > 0 && usage.dollars,
    event.replayed && "replayed",
  );
  const side = (title, fields) => fields.length > 0 && turnFrame(title, fieldList(fields, files));
  return h(
    ".conversation",
    h(
      "header",
      h(
        "b",
        prompt
          ? name === "stored"
            ? "Stored conversation"
            : `Messages to ${name}`
          : `${kind} ${name}`,
      ),
      facts,
    ),
    prompt
      ? conversation(prompt, inputs, outputs, files)
      : [side("given", inputs), side("returned", outputs)],
    side("notes", notes),
    error && notice("bad", h("b", `${error.cause}: `), error.message),
  );
}

function conversation({ messages, request }, turns, reply, files) {
  const show = (message) => turn(message, files);
  const demos = messages.filter(({ role }) => role !== "system");
  return [
    messages.filter(({ role }) => role === "system").map(show),
    demos.length > 0 && folded(`${plural(demos.length, "turn")} of demos`, () => demos.map(show)),
    turnsIn(turns, files),
    reply.map((message) => h(".reply", show(message))),
    request.length > 0 &&
      folded(`Sent with it: ${request.map(([name]) => name).join(", ")}`, () =>
        turnFrame("request", fieldList(request, files)),
      ),
  ];
}

/** Its content is drawn when it is first opened. */
function folded(summary, draw) {
  const node = h("details", h("summary", summary));
  node.addEventListener("toggle", () => node.append(h("", draw())), { once: true });
  return node;
}

/** An agent's every call repeats all the turns before it, so those in the middle are folded. */
function turnsIn(turns, files) {
  const show = (...range) => turns.slice(...range).map((message) => turn(message, files));
  const [from, to] = [TURNS_IN_VIEW.first, turns.length - TURNS_IN_VIEW.last];
  if (to - from < 3) return show(0);
  return [show(0, from), folded(plural(to - from, "earlier turn"), () => show(from, to)), show(to)];
}

/** Text in an element such as "pre". If it is long, its start, and a button for the rest. */
function longText(selector, text) {
  const lines = text.split("\n");
  const start = lines.slice(0, LONG.lines).join("\n").slice(0, LONG.characters);
  if (text.length < 1.25 * start.length + 80) return h(selector, text);
  const size =
    lines.length > LONG.lines ? plural(lines.length, "line") : plural(text.length, "character");
  const onclick = () => node.replaceWith(h(`${selector}.unfolded`, { tabindex: 0 }, text));
  const node = h("", h(selector, `${start}…`), h("button.elided", { onclick }, `Show all ${size}`));
  return node;
}

const turnFrame = (role, ...content) => h(".turn", h(".role", role), h(".said", content));

const turn = (
  { role, content, reasoning, files: digests, tool_calls: calls, answers, is_error: failed },
  files,
) =>
  turnFrame(
    role,
    answers && h("", tag(failed ? "bad" : "", answers, failed && " failed")),
    reasoning && h(".reasoning", h("span.faint", "reasoning"), longText("p.prose", reasoning)),
    content && longText("pre", content),
    digests.map((digest) => attachment(files[digest])),
    calls.map((call) => h("", h("pre", h("b.callee", call.name)), longText("pre", call.arguments))),
  );

const attachment = (file) =>
  file.image ? picture(file) : tag("", `${file.media_type}, ${plural(file.bytes, "byte")}`);

/** Fields are `[name, text, isJson]`, or `[name, turns]`. In data, a file is only its digest. */
export const fieldList = (fields, files = {}) =>
  h(
    "dl.fields",
    fields.map(([name, text, isJson]) => {
      const digests = isJson ? Object.keys(files).filter((digest) => text.includes(digest)) : [];
      const value = Array.isArray(text)
        ? h(
            ".conversation",
            text.map((message) => turn(message, files)),
          )
        : text === ""
          ? h("span.faint", "empty")
          : longText(isJson ? "pre" : "p.prose", text);
      return h(
        "",
        name && h("dt", name),
        h(
          "dd",
          digests.map((digest) => attachment(files[digest])),
          value,
        ),
      );
    }),
  );
