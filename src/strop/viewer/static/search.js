// An optimizer's search: whether it helped, what it spent, and each candidate that it tried.

import { addressOf, changed, currentAddress } from "./address.js";
import { scatter } from "./charts.js";
import { verdictCard } from "./compare.js";
import { changeList } from "./diff.js";
import { h, refill, reveal } from "./dom.js";
import {
  UNKNOWN,
  asText,
  brief,
  count,
  directed,
  dollarTick,
  moment,
  percent,
  plural,
  sentence,
} from "./format.js";
import { lineageTree } from "./lineage.js";
import { moduleCard } from "./program.js";
import { factList } from "./report.js";
import { PACE, keepLooking, load } from "./source.js";
import { dataTable, itemsOn, pageOf, pager, sorted } from "./table.js";
import { amountUsed, byline, card, costOf, notice, segments, statusTag, tag } from "./widgets.js";

const SPENT = {
  cost: { title: "Cost", write: dollarTick, of: (usage) => usage.cost },
  tokens: { title: "Tokens", write: brief, of: (usage) => usage.total_tokens },
  calls: { title: "Calls", write: brief, of: (usage) => usage.calls },
};
const VERDICTS = {
  worse: "The winner did worse on held-out rows, so the original was returned.",
  inconclusive: "The difference may be chance.",
  unconfirmed: "The held-out rows gave no verdict, so no gain is claimed.",
  unchanged: "Nothing beat the original.",
};

export function searchList(searches) {
  if (!searches.length) return null;
  const link = (search) => [
    h(
      "a.name",
      { href: addressOf(["search", search.file]), "data-stop": "", "data-key": search.file },
      search.name,
    ),
    statusTag(search.status),
  ];
  const outcome = ({ status, verdict, saving, held_out: held, higher_is_better: higher }) =>
    status !== "running" &&
    h(
      ".scored",
      tag(verdict, verdict),
      verdict === "cheaper" && h("b", `saves ${percent(saving.share)}`),
      held && !saving && [h("b", held.text), h("span.faint.wide", held.range)],
      !higher && h("span.tag", "↓ lower is better"),
    );
  const columns = [
    { title: "Search", kind: "lead", cell: link },
    { title: "On held-out rows", cell: outcome },
    { title: "Optimizer", kind: "soft short", cell: (search) => search.optimizer },
    { title: "Candidates", kind: "number soft wide", cell: (search) => count(search.n_trials) },
    { title: "Tokens", kind: "number soft", cell: ({ usage }) => brief(usage.total_tokens) },
    { title: "Cost", kind: "number", cell: ({ usage }) => costOf(usage) },
    { title: "Started", kind: "number soft", cell: (search) => moment(search.created) },
  ];
  return card("Optimizations", null, dataTable("Optimizations", columns, searches));
}

export function searchPage({ signal, name }, file) {
  const [head, charts, table, detail] = [h(".stack"), h(".halves"), h(""), h(".stack")];
  const node = h(".page.stack", head, charts, h(".halves.ragged", table, detail));
  let [search, revealed] = [null, null];

  async function draw() {
    if (!search || signal.aborted) return;
    const { params } = currentAddress();
    const chosen = () =>
      search.trials[Number(currentAddress().params.candidate)] ?? search.trials[search.best];
    const trial = chosen();
    name(search.name);
    refill(head, search, () => searchHead(search));
    refill(charts, [search, params], () => searchCharts(search, trial, params));
    if (revealed !== trial.number) reveal(charts.querySelector(".lineage"), ".current");
    revealed = trial.number;
    refill(table, [search, params], () => candidateTable(search, trial, params));
    const candidate = await load("candidate", file, trial.number);
    if (trial === chosen())
      refill(detail, [trial, params], () => candidateView(trial, candidate, params));
  }

  const done = keepLooking(signal, async () => {
    search = await load("search", file);
    await draw();
    return search.status === "running" ? PACE.live : PACE.idle;
  });
  return { node, done, draw };
}

function searchHead(search) {
  const { status, stopped, metric, notes } = search;
  const scorer = metric && directed(metric, search.higher_is_better);
  return [
    h(
      "header.title",
      h(
        "",
        h("h1", search.name, statusTag(search.status)),
        byline(
          search.optimizer !== search.name && search.optimizer,
          scorer,
          plural(search.n_trials, "candidate"),
          moment(search.created),
        ),
      ),
    ),
    status !== "complete" &&
      stopped &&
      notice("warn", h("b", "Stopped early. "), sentence(stopped)),
    notes.length > 0 && notice("warn", notes.join("\n")),
    h(".halves", heldOutCard(search), spendCard(search)),
  ];
}

function heldOutCard({ status, verdict, held_out: held, saving, best }) {
  if (saving) {
    const scores = held
      ? [
          [
            "held out",
            `${held.before} → ${held.after} on ${plural(held.rows, "row")}: ${held.text} (${held.range})`,
          ],
        ]
      : [];
    return card("On held-out rows", tag(verdict, verdict), factList([...saving, ...scores]));
  }
  if (!held) {
    const isOver = status !== "running";
    return card(
      "On held-out rows",
      isOver && tag(verdict, verdict),
      h(
        "p.inset.soft",
        isOver ? VERDICTS[verdict] : "The winner is measured when the search ends.",
      ),
    );
  }
  const story =
    `Candidate ${best} scored ${held.after} and the original ${held.before}, on ${plural(held.rows, "row")} ` +
    `that the search never saw: ${count(held.improved)} fixed, ${count(held.regressed)} broken. ${VERDICTS[verdict] ?? ""}`;
  return verdictCard(
    "On held-out rows",
    verdict === "unconfirmed" ? { ...held, verdict } : held,
    story.trim(),
  );
}

function spendCard({ spend, usage, plan, status, stopped }) {
  const lines = [...spend.filter(({ calls }) => calls), { role: h("b", "total"), ...usage }];
  const line = ({ role, ...used }) =>
    h(
      "tr",
      h("th", { scope: "row" }, role),
      [
        count(used.calls),
        count(Math.max(0, used.calls - used.paid_calls)),
        amountUsed(used, used.total_tokens, count),
        amountUsed(used, used.dollars),
        amountUsed(used, used.paid),
      ].map((cell) => h("td", cell)),
    );
  const head = h(
    "tr",
    h("th", { scope: "col" }, h("h2", "Spend")),
    ["calls", "replayed", "tokens", "cost", "paid"].map((title) =>
      h("th.faint", { scope: "col" }, title),
    ),
  );
  const telling = status === "complete" && stopped && stopped !== "it finished";
  const ending = telling ? ` ${sentence(`Stopped: ${stopped}`)}` : "";
  return h(
    "section.card.spend",
    h(".scroller", h("table.sides", head, lines.map(line))),
    h("p.note", plan + ending),
  );
}

function searchCharts(search, current, params) {
  const { trials, usage } = search;
  if (trials.length <= 2 && trials.every((trial) => trial.score == null)) return null;
  const usual = usage.cost ? "cost" : usage.total_tokens ? "tokens" : "calls";
  const axis = Object.hasOwn(SPENT, params.x) ? params.x : usual;
  const { write, of } = SPENT[axis];
  const describe = (trial) => ({
    href: changed({ candidate: trial.number, against: null }),
    title: `Candidate ${trial.number}, ${trial.note}: ${trial.score == null ? "not scored" : `${trial.texts[search.metric]} on ${plural(trial.rows, "row")}`}`,
    kind: `${trial.status === "dropped" ? "minor hollow" : trial.status} ${trial === current ? "current" : ""}`,
  });
  const spentOn = ({ spend }) => (spend.calls ? of(spend) : 0);
  const plotted = trials.filter((trial) => trial.score != null && spentOn(trial) != null);
  const labelOf = ({ number }) => [0, search.best, current.number].includes(number) && `${number}`;
  const points = plotted.map((trial) => ({
    x: spentOn(trial),
    y: trial.score,
    label: labelOf(trial),
    ...describe(trial),
  }));
  const line = plotted
    .filter(({ number }) => search.lineage.includes(number))
    .map((trial) => [spentOn(trial), trial.score]);
  const key = (kind, text) => h("span.key", { class: kind }, text);
  return [
    card(
      "Score against spend",
      segments(
        "x",
        axis,
        Object.entries(SPENT).map(([value, { title }]) => [value, title]),
        {},
      ),
      points.length
        ? [
            scatter({
              points,
              line,
              xLabel: `${axis} so far`,
              writeX: write,
              higherIsBetter: search.higher_is_better,
            }),
            h(
              "p.note.inset",
              "Each score is on the rows that the candidate met. They chose the winner, so they overstate its gain.",
            ),
          ]
        : h(
            "p.note.inset",
            trials.some((trial) => trial.score != null)
              ? `The search's ${axis} is unknown.`
              : "No candidate has been scored.",
          ),
    ),
    card(
      "Lineage",
      [key("chosen", "chosen"), key("kept", "kept"), key("hollow", "dropped")],
      lineageTree(trials, search.lineage, describe),
    ),
  ];
}

function candidateTable({ trials, metric, front }, current, params) {
  const link = ({ number }) =>
    h(
      "a",
      {
        href: changed({ candidate: number, against: null }),
        "data-stop": "",
        "data-key": `candidate ${number}`,
      },
      number,
    );
  const scoreOf = (name) => (trial) => (name === metric ? trial.score : trial.scores[name]);
  const others = Object.keys(trials[0].scores).filter((name) => name !== metric);
  const standing = ({ status, number }) => [
    status === "chosen"
      ? tag("better", status)
      : h(status === "kept" ? "span.soft" : "span.faint", status),
    others.length > 0 && front.includes(number) && [" ", tag("info", "front")],
  ];
  const columns = [
    { title: "#", key: "number", kind: "soft id", value: (trial) => trial.number, cell: link },
    { title: "candidate", kind: "text long", cell: (trial) => trial.note },
    { title: "from", kind: "fit soft wide", cell: (trial) => trial.parents.join(", ") || UNKNOWN },
    ...[metric, ...others].map((name, n) => ({
      title: n ? name : "score",
      key: `score${n}`,
      kind: "number",
      value: scoreOf(name),
      cell: (trial) => trial.texts[name] ?? UNKNOWN,
    })),
    trials.some((trial) => trial.per_thousand) && {
      title: "cost of 1,000",
      key: "cost",
      kind: "number soft",
      value: (trial) => trial.per_thousand && trial.usage.cost / trial.rows,
      cell: (trial) => trial.per_thousand ?? UNKNOWN,
    },
    {
      title: "rows",
      key: "rows",
      kind: "number soft",
      value: (trial) => trial.rows,
      cell: (trial) => count(trial.rows) + (trial.scored_on === "train" ? " train" : ""),
    },
    { title: "status", key: "status", kind: "fit", value: (trial) => trial.status, cell: standing },
  ].filter(Boolean);
  const page = pageOf(params, trials.length);
  const shown = itemsOn(page, sorted(trials, columns, params.sort));
  return card(
    "Candidates",
    null,
    dataTable("Candidates", columns, shown, {
      sort: params.sort,
      isCurrent: (trial) => trial === current,
    }),
    pager(page, trials.length, plural(trials.length, "candidate")),
  );
}

function candidateView(trial, { program, against }, params) {
  const base = against.find(({ number }) => `${number}` === params.against) ?? against[0];
  const choices = against.map(({ number }) => [
    `${number}`,
    number ? `Against ${number}` : "Against the original",
  ]);
  const noted = trial.note.split(", ");
  const facts = Object.entries(trial.facts)
    .map(([name, value]) => `${name.replaceAll("_", " ")} ${asText(value)}`)
    .filter((fact) => !noted.includes(fact));
  return [
    card(
      `Candidate ${trial.number}`,
      base && segments("against", `${base.number}`, choices, {}),
      h(
        ".inset",
        byline(trial.note, trial.failures > 0 && plural(trial.failures, "error"), ...facts),
      ),
      base &&
        (base.changes.length
          ? changeList(base.changes)
          : h("p.note.inset", "Nothing in its saved state differs.")),
    ),
    Object.entries(program).map(moduleCard),
  ];
}
