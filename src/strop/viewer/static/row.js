// One sample in full, in a panel over its run.

import { go } from "./address.js";
import { fill, h, refill, reveal } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { load } from "./source.js";
import { callDetail, fieldList, timeline } from "./trace.js";
import { byline, emptyState, gradeMark, iconButton, notice } from "./widgets.js";

export function rowPanel(file) {
  const [bar, body] = [h("header"), h(".body")];
  const node = h("section.panel", { hidden: true, tabindex: -1, "aria-label": "Row" }, bar, body);
  let [wanted, loading, trace] = [null, null, null];

  async function show(state) {
    const { run, samples, at, params, isMissing } = state;
    const wasHidden = node.hidden;
    const isAnother = at !== panel.at;
    panel.at = at;
    node.hidden = at == null && !isMissing;
    if (wasHidden && !node.hidden) body.focus({ preventScroll: true });
    refill(
      bar,
      [node.hidden, at, params, state.previous, state.next, samples.positions.length],
      () => !node.hidden && rowBar(state),
    );

    const marks = samples.marks.map(({ text }, n) => [
      text[at],
      samples.gradeOf(n, at),
      samples.hasFailed(n, at) && run.summary?.scores[run.metrics[n]].worst,
    ]);
    const request = JSON.stringify([
      at,
      Boolean(isMissing),
      params.row,
      run.edition,
      samples.latency[at],
      marks,
    ]);
    const isFresh = request !== wanted;
    wanted = request;
    if (at == null)
      return fill(body, isMissing && emptyState(`There is no row ${params.row} in this run`));
    // Another row's grade must not stand under this one's title while it loads.
    if (isAnother) fill(body, h("p.pending.late", "Loading…"));
    if (isFresh) {
      loading = load("samples", file, at - (at % run.group), run.group);
      trace = h("section.part");
    }
    try {
      const group = await loading;
      if (request !== wanted) return;
      const sample = group.samples[at];
      if (!sample) throw new Error("This row's line in the log is damaged.");
      const isNewCall = trace.drawnAt !== location.hash;
      refill(trace, params, () => tracePart(sample, group, params));
      if (isFresh) fill(body, rowBody(sample, group, trace, state));
      if (isNewCall) reveal(trace.querySelector(".timeline"), "[aria-current=true]");
      if (isAnother && params.call != null)
        trace.querySelector("[aria-current=true]")?.scrollIntoView({ block: "center" });
    } catch (error) {
      if (request === wanted) fill(body, notice("bad", error.message));
    }
  }

  body.tabIndex = -1;
  const panel = { node, show, at: null };
  return panel;
}

function rowBar({ run, samples, at, params, close, linkTo, previous, next }) {
  const step = (name, label, key, to) =>
    iconButton(name, label, () => location.replace(linkTo(to)), {
      disabled: to == null,
      "data-press": key,
    });
  const metric = Math.max(0, run.metrics.indexOf(params.metric));
  const epochLink = (other) =>
    h(
      "a",
      {
        href: linkTo(other),
        "aria-current": other === at,
        "data-key": `epoch ${samples.epochOf(other)}`,
      },
      gradeMark(samples.gradeOf(metric, other)),
      `Epoch ${samples.epochOf(other)}`,
    );
  const siblings = Array.from(
    { length: samples.epochs },
    (_, n) => at - (at % samples.epochs) + n,
  ).filter((other) => samples.id[other] != null);
  return [
    h("h2", `Row ${params.row}`),
    at != null &&
      samples.epochs > 1 &&
      h("nav.segments", { "aria-label": "Epochs" }, siblings.map(epochLink)),
    h(
      ".actions",
      step("up", "Previous row", "k", previous),
      step("down", "Next row", "j", next),
      iconButton("close", "Close", () => go(close), { "data-press": "Escape" }),
    ),
  ];
}

function tracePart({ events, usage, latency_ms: latency, replayed }, group, params) {
  const chosen =
    events[Number(params.call)] ?? events.findLast((event) => event.kind === "model") ?? events[0];
  const totals = byline(
    latency != null && duration(latency),
    usage.total_tokens != null && `${count(usage.total_tokens)} tokens`,
    usage.calls > 0 && (usage.dollars ?? "cost unknown"),
    replayed && "replayed",
  );
  return [
    h("header", h("h3", "Trace"), totals),
    chosen
      ? [timeline(events, chosen), callDetail(chosen, group)]
      : h("p.note", "No call of a model, module or tool was seen."),
  ];
}

function rowBody(sample, group, trace, { run, setup, samples, at }) {
  const { data, outputs, error, marks } = sample;
  const part = (title, aside, ...content) =>
    h("section.part", h("header", h("h3", title), aside), content);
  const callsIn = (events) => events.filter((event) => event.kind !== "module");
  const detail = (event) => callDetail(event, group);
  const judges = Map.groupBy(callsIn(sample.judge_events), (event) => event.metric);
  const played = callsIn(sample.user_events);
  const markOf = (metric, n) => {
    const mark = marks.find((each) => each.metric === metric);
    const worst = run.summary?.scores[metric].worst;
    const failed = worst ? `failed, and counts as ${worst}` : "failed";
    const text = samples.marks[n].text[at] ?? (mark?.applicable ? failed : "not applicable");
    return mark && markLine(mark, samples.gradeOf(n, at), text);
  };
  const isTarget = ([name]) => setup.targets.includes(name);
  const isInput = (field) =>
    setup.inputs.length ? setup.inputs.includes(field[0]) : !isTarget(field);
  const [targets, others] = [
    data.filter(isTarget),
    data.filter((field) => !isInput(field) && !isTarget(field) && field[0] !== "id"),
  ];
  return [
    error && notice("bad", h("b", `${error.cause}: `), error.message),
    marks.length > 0 && h(".marks", run.metrics.map(markOf)),
    part("Input", null, fieldList(data.filter(isInput), group.files)),
    h(
      ".pair",
      { class: outputs.some(([, value]) => Array.isArray(value)) && "stacked" },
      targets.length > 0 && part("Target", null, fieldList(targets, group.files)),
      part(
        "Output",
        null,
        outputs.length ? fieldList(outputs, group.files) : h("p.note", "No output"),
      ),
    ),
    trace,
    played.length > 0 &&
      part(
        "Simulated user",
        null,
        h("details", h("summary", plural(played.length, "call")), h(".part", played.map(detail))),
      ),
    [...judges].map(([metric, events]) =>
      part(metric ? `Judge: ${metric}` : "Judge", null, events.map(detail)),
    ),
    others.length > 0 && part("Other columns", null, fieldList(others, group.files)),
  ];
}

const markLine = ({ metric, feedback, error, parts }, grade, text) =>
  h(
    ".mark",
    { class: grade },
    h(".graded", gradeMark(grade), h("b", text), h("span.soft", metric)),
    parts.length > 0 && byline(...parts.map(([name, value]) => `${name} ${value ?? "n/a"}`)),
    feedback && h("p.prose", feedback),
    error && h("p.prose.bad", `${error.cause}: ${error.message}`),
  );
