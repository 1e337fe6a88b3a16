// Two runs side by side: the verdict, what it cost, what changed, and the rows that flipped.

import { addressOf, currentAddress, go } from "./address.js";
import { changeList } from "./diff.js";
import { h, refill } from "./dom.js";
import {
  UNKNOWN,
  count,
  dollars,
  duration,
  moment,
  plural,
  range,
  score,
  sentence,
  signed,
} from "./format.js";
import { PACE, keepLooking, load } from "./source.js";
import { dataTable, itemsOn, pageOf, pager } from "./table.js";
import {
  byline,
  card,
  emptyState,
  iconButton,
  menu,
  notice,
  segments,
  statusTag,
  tag,
  tally,
} from "./widgets.js";

export function comparePage({ signal, name }, a, b) {
  const node = h(".page.stack", h("p.pending", "Pairing the rows…"));
  let [result, metric] = [null, null];
  name("Comparison");

  async function draw(isStale = false) {
    const wanted = currentAddress().params.metric ?? "";
    if (isStale || metric !== wanted) {
      metric = wanted;
      const answer = await load("compare", a, b, wanted);
      if (metric === wanted) result = answer;
    }
    const { params } = currentAddress();
    if (result) refill(node, [result, params], () => comparison(result, { a, b }, params));
  }

  const isLive = () => [result?.a.status, result?.b.status].includes("running");
  const done = keepLooking(signal, async () => {
    if (!result || isLive()) await draw(true);
    return PACE.idle;
  });
  return { node, done, draw };
}

function comparison(result, files, params) {
  const { a, b, changes, verdict } = result;
  const shared = a.run.metrics.filter((metric) => b.run.metrics.includes(metric));
  const swap = () => go(addressOf(["compare", files.b, files.a], { metric: params.metric }));
  const [old, now] = [a, b].map((side) => h("b", side.label));
  const claim = {
    inconclusive: ["No clear difference between ", old, " and ", now],
    incomparable: [now, " and ", old, " are incomparable"],
  }[verdict] ?? [now, ` is ${verdict} than `, old];
  if (result.provisional) claim.push(" (provisional)");
  const notes = [result.reason, ...result.notes.filter((note) => !result.reason?.includes(note))];
  const same = result.rows - result.n_fixed - result.n_broken;
  const moved = `${plural(result.n_fixed, "row")} fixed, ${count(result.n_broken)} broken, ${count(same)} unchanged`;
  return [
    h(
      "header.title",
      h(
        "",
        h("h1.claim", h("span", claim)),
        byline(
          result.metric + (result.higher_is_better ? "" : ", lower is better"),
          `${plural(result.rows, "row")} paired`,
        ),
      ),
      h(
        ".actions",
        shared.length > 1 &&
          menu(
            "metric",
            result.metric,
            shared.map((metric) => [metric, metric]),
          ),
        iconButton("swap", "Swap the runs", swap),
      ),
    ),
    notes.some(Boolean) && notice("warn", notes.filter(Boolean).join("\n")),
    h(
      ".halves",
      verdictCard("Difference", result, moved, result.advice),
      sideBySide(result, files),
    ),
    card(
      "What changed",
      null,
      changes.length
        ? changeList(changes)
        : h("p.note.inset", "The programs, models and settings are the same."),
    ),
    flippedRows(result, files, params),
  ];
}

/** A difference with its interval, drawn against zero. */
export function verdictCard(title, { verdict, difference, ci }, ...remarks) {
  const reach = 1.15 * Math.max(...ci.map(Math.abs), 1e-9);
  const at = (value) => `${50 + (50 * value) / reach}%`;
  const style = { "--low": at(ci[0]), "--mean": at(difference), "--high": at(ci[1]) };
  return card(
    title,
    tag(verdict, verdict),
    h(
      ".verdict",
      { class: verdict },
      h(
        "",
        h("span.figure", signed(difference)),
        h("span.soft", `95% interval ${range(ci, signed)}`),
      ),
      h(".against-zero", h("span.interval", { style }), h("span.zero", "0")),
      h("p.soft", remarks.filter(Boolean).map(sentence).join(" ")),
    ),
  );
}

function sideBySide({ a, b, difference }, files) {
  const change = (old, now) => {
    if (!old || now == null) return UNKNOWN;
    return `${now >= old ? "+" : "−"}${count(Math.abs(100 * (now / old - 1)))}%`;
  };
  const amount = (title, key, write) => [
    title,
    ...[a, b].map((side) => (side[key] == null ? h("span.faint", "unknown") : write(side[key]))),
    change(a[key], b[key]),
  ];
  const lines = [
    ["Score", h("b", score(a.mean_score)), h("b", score(b.mean_score)), signed(difference)],
    ["Errors", count(a.failures), count(b.failures), ""],
    amount("Cost of 1,000 answers", "cost", (cost) => dollars(1000 * cost)),
    amount("Tokens an answer", "tokens", count),
    amount("Mean latency", "latency_ms", duration),
  ];
  const head = (side, file) =>
    h(
      "th",
      { scope: "col" },
      h("a.name", { href: addressOf(["run", file]) }, side.label),
      statusTag(side.status),
      h(".faint", moment(side.run.created)),
    );
  return h(
    "section.card.scroller",
    h(
      "table.sides",
      h(
        "tr",
        h("td"),
        head(a, files.a),
        head(b, files.b),
        h("th.faint", { scope: "col" }, "change"),
      ),
      lines.map(([title, old, now, moved]) =>
        h("tr", h("th", { scope: "row" }, title), h("td", old), h("td", now), h("td.soft", moved)),
      ),
    ),
  );
}

function flippedRows(result, files, params) {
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
    const error = row[`error_${side}`];
    return h(
      "a.answer",
      {
        href: addressOf(["run", files[side]], where),
        class: (side === "b") === (kind === "fixed") ? "won" : "lost",
        "data-stop": side === "b" && "",
      },
      clamped(row[`output_${side}`] || error || "empty"),
      h("span.tally", score(row[`score_${side}`])),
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
    result.a.run.epochs * result.b.run.epochs > 1 &&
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
