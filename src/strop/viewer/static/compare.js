// Two runs side by side: the verdict, what it cost, what changed, and the rows that flipped.

import { addressOf, changed, currentAddress, go } from "./address.js";
import { changeList } from "./diff.js";
import { h, refill } from "./dom.js";
import { UNKNOWN, count, directed, duration, moment, plural, sentence } from "./format.js";
import { PACE, Unreachable, keepLooking, load } from "./source.js";
import { dataTable, itemsOn, pageOf, pager } from "./table.js";
import {
  byline,
  card,
  emptyState,
  iconButton,
  notice,
  segments,
  statusTag,
  tag,
  tally,
} from "./widgets.js";

export function comparePage({ signal, name }, a, b) {
  const node = h(".page.stack", h("p.pending", "Pairing the rows…"));
  let [found, version] = [null, null];
  name("Comparison");

  function draw() {
    const { params } = currentAddress();
    if (!found) return;
    refill(node, [version, params], () =>
      found instanceof Error
        ? emptyState("These runs cannot be compared", h("p", { role: "alert" }, found.message))
        : comparison(found, { a, b }, params),
    );
  }

  // Comparing is slow, so it is done again only when the list shows that a run has changed.
  const done = keepLooking(signal, async () => {
    const runs = (await load("index")).runs.filter(({ file }) => file === a || file === b);
    const latest = JSON.stringify(runs);
    if (latest !== version) {
      found = await load("compare", a, b).catch((error) => error);
      if (found instanceof Unreachable) throw found;
      version = latest;
    }
    draw();
    return PACE.idle;
  });
  return { node, done, draw };
}

function comparison({ runs, metrics, labelled }, files, params) {
  const result = metrics.find(({ metric }) => metric === params.metric) ?? metrics[0];
  const { changes } = result;
  const swap = () => go(addressOf(["compare", files.b, files.a], { metric: params.metric }));
  const reasons = [...new Set(metrics.map(({ reason }) => reason))];
  const said = metrics[0].notes.filter((note) => !reasons.some((reason) => reason?.includes(note)));
  const notes = [...reasons, ...said];
  const same = result.rows - result.n_fixed - result.n_broken;
  const moved = `${plural(result.n_fixed, "row")} fixed, ${count(result.n_broken)} broken, ${count(same)} unchanged`;
  return [
    h(
      "header.title",
      h(
        "",
        h("h1", (labelled[0] ?? metrics[0]).headline, labelled[0] && ", by people's labels"),
        byline(
          directed(result.metric, result.higher_is_better),
          `${plural(result.rows, "row")} paired`,
        ),
      ),
      h(".actions", iconButton("swap", "Swap the runs", swap)),
    ),
    notes.some(Boolean) && notice("warn", notes.filter(Boolean).join("\n")),
    labelled.map((each) => verdictCard(`Difference on ${each.metric}, by people's labels`, each)),
    labelled[0] && notice("info", `The rest goes by the grades alone: ${metrics[0].headline}.`),
    h(
      ".halves",
      verdictCard(
        metrics.length > 1 ? `Difference on ${result.metric}` : "Difference",
        result,
        moved,
        result.advice,
        result.could_stop && "the interval allows for stopping early",
      ),
      sideBySide(result, runs, files),
    ),
    metrics.length > 1 && everyMetric(metrics, result),
    card(
      "What changed",
      null,
      changes.length
        ? changeList(changes)
        : h("p.note.inset", "The logs show the same prompts, models and settings."),
    ),
    flippedRows(result, runs, files, params),
  ];
}

const levelOf = (level = 0.95) => `${Number((100 * level).toPrecision(4))}%`;

function everyMetric(metrics, current) {
  const link = ({ metric, higher_is_better: higher }) =>
    h(
      "a.name",
      {
        href: changed({ metric, rows: null, page: null }),
        "data-stop": "",
        "data-key": `metric ${metric}`,
      },
      directed(metric, higher),
    );
  const columns = [
    { title: "metric", kind: "lead", cell: link },
    { title: current.a.label, kind: "number", cell: ({ a }) => a.text },
    { title: current.b.label, kind: "number", cell: ({ b }) => b.text },
    { title: "difference", kind: "number", cell: ({ text }) => h("b", text) },
    {
      title: `${levelOf(current.level)} interval`,
      kind: "number soft",
      cell: ({ range }) => range,
    },
    { title: "verdict", kind: "fit", cell: ({ verdict }) => tag(verdict, verdict) },
  ];
  return card(
    "Every metric",
    `corrected for ${count(metrics.length)} of them`,
    dataTable("Metrics", columns, metrics, { isCurrent: (each) => each === current }),
  );
}

/** A difference with its interval, drawn against zero. */
export function verdictCard(title, { verdict, difference, ci, text, range, level }, ...remarks) {
  const reach = 1.15 * Math.max(...ci.map(Math.abs), 1e-9);
  const at = (value) => `${50 + (50 * value) / reach}%`;
  const style = { "--low": at(ci[0]), "--mean": at(difference), "--high": at(ci[1]) };
  return card(
    title,
    tag(verdict, verdict),
    h(
      ".verdict",
      { class: verdict },
      h("", h("span.figure", text), h("span.soft", `${levelOf(level)} interval ${range}`)),
      h(".against-zero", h("span.interval", { style }), h("span.zero", "0")),
      h("p.soft", remarks.filter(Boolean).map(sentence).join(" ")),
    ),
  );
}

function sideBySide({ a, b, text }, runs, files) {
  const change = (old, now) => {
    if (!old || now == null) return UNKNOWN;
    return `${now >= old ? "+" : "−"}${count(Math.abs(100 * (now / old - 1)))}%`;
  };
  const amount = (title, key, write) => [
    title,
    ...[a, b].map((side) =>
      side[key] == null ? h("span.faint", "unknown") : write(side[key], side),
    ),
    change(a[key], b[key]),
  ];
  const lines = [
    ["Score", h("b", a.text), h("b", b.text), text],
    ["Errors", count(a.failures), count(b.failures), ""],
    amount("Cost of 1,000 answers", "cost", (_, side) => side.per_thousand),
    amount("Tokens an answer", "tokens", count),
    amount("Mean latency", "latency_ms", duration),
  ];
  const head = (side, run, file) =>
    h(
      "th",
      { scope: "col" },
      h("a.name", { href: addressOf(["run", file]) }, side.label),
      statusTag(side.status),
      h(".faint", moment(run.created)),
    );
  return h(
    "section.card.scroller",
    h(
      "table.sides",
      h(
        "tr",
        h("td"),
        head(a, runs.a, files.a),
        head(b, runs.b, files.b),
        h("th.faint", { scope: "col" }, "change"),
      ),
      lines.map(([title, old, now, moved]) =>
        h("tr", h("th", { scope: "row" }, title), h("td", old), h("td", now), h("td.soft", moved)),
      ),
    ),
  );
}

function flippedRows(result, runs, files, params) {
  const kind = ["broken", "fixed"].includes(params.rows)
    ? params.rows
    : result.n_broken || !result.n_fixed
      ? "broken"
      : "fixed";
  const [rows, total] = [result[kind], result[`n_${kind}`]];
  const page = pageOf(params, rows.length);
  const clamped = (text) => h(".clamped", text.slice(0, 2000));
  const answer = (side) => (row) => {
    const where = {
      row: side === "a" ? row.id : row.id_b,
      of: row[`epoch_${side}`],
      metric: result.metric,
    };
    const [output, error] = [row[`output_${side}`], row[`error_${side}`]];
    return h(
      "a.answer",
      {
        href: addressOf(["run", files[side]], where),
        class: (side === "b") === (kind === "fixed") ? "won" : "lost",
        "data-stop": side === "b" && "",
      },
      h("", (output || !error) && clamped(output || "empty"), error && h(".bad", clamped(error))),
      h("span.tally", row[`score_${side}`]),
    );
  };
  const columns = [
    { title: "id", kind: "soft id", cell: (row) => row.id },
    { title: "input", kind: "wrapped long", cell: (row) => clamped(row.inputs) },
    { title: "target", kind: "wrapped soft", cell: (row) => clamped(row.target) },
    { title: result.a.label, kind: "wrapped both", cell: answer("a") },
    { title: result.b.label, kind: "wrapped both", cell: answer("b") },
  ];
  const note = [
    rows.length < total
      ? `The ${count(rows.length)} greatest changes of ${count(total)}; strop.compare gives them all`
      : plural(total, "row"),
    runs.a.epochs * runs.b.epochs > 1 &&
      ". Scores are means over epochs, and the outputs are those that differ most.",
  ];
  return card(
    "Rows that flipped",
    segments("rows", kind, [
      ["broken", "Broken", tally(result.n_broken)],
      ["fixed", "Fixed", tally(result.n_fixed)],
    ]),
    rows.length
      ? [dataTable(`${kind} rows`, columns, itemsOn(page, rows)), pager(page, rows.length, note)]
      : emptyState(`No row was ${kind}`),
  );
}
