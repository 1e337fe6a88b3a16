// The first page: every run and search in the folder.

import { addressOf, adjust, currentAddress, go } from "./address.js";
import { scatter } from "./charts.js";
import { h, refill } from "./dom.js";
import { UNKNOWN, brief, count, dollarTick, moment, plural } from "./format.js";
import { searchList } from "./search.js";
import { PACE, keepLooking, load } from "./source.js";
import { dataTable, itemsOn, pageOf, pager, searchTerms, sorted } from "./table.js";
import {
  card,
  costOf,
  emptyState,
  intervalBar,
  menu,
  scaleFor,
  searchBox,
  segments,
  showSearch,
  sizeOf,
  statusTag,
} from "./widgets.js";

const MOST_LABELS = 10;
const SPEND_AXES = {
  cost: {
    title: "Cost",
    label: "cost of 1,000 answers",
    write: dollarTick,
    of: ({ cost }) => cost && 1000 * cost,
  },
  tokens: {
    title: "Tokens",
    label: "tokens an answer",
    write: brief,
    of: (usage) => usage.total_tokens,
  },
};

export function runsPage({ signal, name }) {
  const [plot, actions, table, searches, problems] = [h(""), h(".actions"), h(""), h(""), h("")];
  const search = searchBox("Search runs");
  const body = h(
    ".stack",
    problems,
    plot,
    h("section.card", h(".toolbar", search, actions), table),
    searches,
  );
  const node = h(".page", h("header.title", h("h1", "Runs")));
  const nothing = emptyState(
    "No runs yet",
    h("p", "Each evaluation writes a log to this folder, and shows here while it runs."),
    h("pre", 'strop eval tickets.csv --signature "ticket -> priority" --llm ollama/smollm2:1.7b'),
  );
  let index = null;
  name("Runs");

  function draw() {
    if (!index || signal.aborted) return;
    const { params } = currentAddress();
    const isEmpty = Object.values(index).every((list) => !list.length);
    const [wanted, unwanted] = isEmpty ? [nothing, body] : [body, nothing];
    unwanted.remove();
    if (!wanted.isConnected) node.append(wanted);

    const terms = searchTerms(params.q);
    const matches = (run) => terms.every((term) => term.test(searchedText(run)));
    // The server lists the file that was written last first, which settles a tie.
    const newestFirst = (list) =>
      list.toSorted((a, b) => new Date(b.created) - new Date(a.created));
    const runs = newestFirst(index.runs).filter(matches);
    const picked = newestFirst(index.runs).filter((run) => pickedFiles(params).includes(run.file));
    showSearch(search, params.q);
    refill(plot, [runs, params], () => spendPlot(runs, params));
    refill(
      actions,
      picked.map((run) => run.file),
      () => compareButton(picked),
    );
    refill(table, [runs, params], () => runTable(runs, params));
    refill(searches, [index.searches, params], () =>
      searchList(newestFirst(index.searches).filter(matches)),
    );
    refill(problems, index.problems, () => problemList(index.problems));
  }

  const done = keepLooking(signal, async () => {
    index = await load("index");
    for (const alike of Map.groupBy(index.runs, (run) => run.name).values())
      for (const run of alike) run.hasNamesake = alike.length > 1;
    draw();
    if (index.runs.some((run) => !run.summary)) return PACE.now;
    return index.runs.some((run) => run.summary.status === "running") ? PACE.live : PACE.idle;
  });
  return { node, done, draw };
}

const searchedText = ({
  name,
  file,
  model,
  optimizer,
  data,
  metrics,
  metric,
  summary,
  status,
  verdict,
  tag,
}) =>
  [name, file, tag, model, optimizer, data, metrics, metric, summary?.status, status, verdict]
    .flat()
    .join(" ");

/** The figures of a run's first metric, if it has a score. */
const leadScore = ({ summary, metrics }) =>
  summary?.mean_score == null ? null : summary.scores[metrics[0]];

// A file's name holds no slash.
const pickedFiles = (params) => params.pick?.split("/") ?? [];

function compareButton(picked) {
  const onclick = () => go(addressOf(["compare", picked[1].file, picked[0].file]));
  return [
    h("span.note", ["Select two runs to compare them", "Select one more"][picked.length]),
    h(
      "button.primary",
      { onclick, disabled: picked.length !== 2, "data-press": "c", "data-key": "compare" },
      "Compare",
    ),
  ];
}

function runTable(runs, params) {
  if (!runs.length) return emptyState(params.q ? "No run matches" : "No runs");
  const columns = runColumns(runs, pickedFiles(params));
  const page = pageOf(params, runs.length);
  const shown = itemsOn(page, sorted(runs, columns, params.sort));
  return [
    dataTable("Runs", columns, shown, params),
    pager(page, runs.length, plural(runs.length, "run")),
  ];
}

function runColumns(runs, picked) {
  const scales = new Map(
    [...Map.groupBy(runs, (run) => run.scorer)].map(([scorer, alike]) => [
      scorer,
      scaleFor(alike.flatMap((run) => run.summary?.ci ?? [])),
    ]),
  );
  const pick = ({ file }) => {
    const next = picked.includes(file)
      ? picked.filter((other) => other !== file)
      : [...picked.slice(-1), file];
    adjust({ pick: next.join("/") || null });
  };
  const checkbox = (run) =>
    h("input", {
      type: "checkbox",
      checked: picked.includes(run.file),
      onchange: () => pick(run),
      "aria-label": `Select ${run.name}${run.hasNamesake ? ` ${run.tag}` : ""}`,
      "data-key": `pick ${run.file}`,
    });
  const link = ({ file, name, tag, hasNamesake, summary, rows, epochs }) => [
    h(
      "a.name",
      { href: addressOf(["run", file]), title: file, "data-stop": "", "data-key": file },
      name,
    ),
    hasNamesake && h("span.faint.namesake", tag),
    statusTag(summary?.status, summary?.finished, rows * epochs),
  ];
  const scored = (run) => {
    const score = leadScore(run);
    if (!score) return run.summary ? h("span.faint", "no score") : h("span.pending", "reading…");
    return h(
      ".scored",
      h("b", score.text),
      intervalBar(score, scales.get(run.scorer)),
      h("span.faint.wide", score.range),
      !score.higher_is_better && h("span.tag", "↓ lower is better"),
      score.flattered && h("span.tag.partial", "flattered by failures"),
      run.is_labelled &&
        h("a.tag.info", { href: addressOf(["run", run.file], { tab: "calibration" }) }, "labelled"),
    );
  };
  const worth = (run, score = leadScore(run)) =>
    score && score.mean * (score.higher_is_better ? 1 : -1);
  const scorer = ({ metrics }) => metrics[0];
  const errors = ({ summary }) => summary && summary.n_run_errors + summary.n_metric_errors;
  const tokens = ({ summary }) => summary?.usage.total_tokens;
  const cost = ({ summary }) => summary?.usage.cost;
  return [
    { title: "", kind: "pick", cell: (run) => h("label", checkbox(run)) },
    { title: "Run", key: "name", kind: "lead", value: (run) => run.name, cell: link },
    { title: "Score", key: "score", value: worth, cell: scored },
    { title: "Scorer", key: "scorer", kind: "soft short", value: scorer, cell: scorer },
    {
      title: "Model",
      key: "model",
      kind: "soft short",
      value: (run) => run.model,
      cell: (run) => run.model || UNKNOWN,
    },
    {
      title: "Size",
      key: "size",
      kind: "number soft wide",
      value: (run) => run.rows * run.epochs,
      cell: sizeOf,
    },
    {
      title: "Errors",
      key: "errors",
      kind: "number",
      value: errors,
      cell: (run) => h(errors(run) ? "span.bad" : "span.faint", count(errors(run))),
    },
    {
      title: "Tokens",
      key: "tokens",
      kind: "number soft",
      value: tokens,
      cell: (run) => brief(tokens(run)),
    },
    {
      title: "Cost",
      key: "cost",
      kind: "number",
      value: cost,
      cell: (run) => costOf(run.summary?.usage),
    },
    {
      title: "Started",
      key: "started",
      kind: "number soft",
      value: (run) => Date.parse(run.created),
      cell: (run) => moment(run.created),
    },
  ];
}

/** Scores are only alike on one data set with one scorer, so it shows one such group at a time. */
function spendPlot(runs, params) {
  const scored = runs.filter((run) => leadScore(run) && run.summary.roles.solver.calls);
  const groups = Map.groupBy(scored, (run) => `${run.data_fingerprint.slice(0, 8)} ${run.scorer}`);
  const [fullest] = [...groups.keys()].sort((a, b) => groups.get(b).length - groups.get(a).length);
  const group = groups.has(params.plot) ? params.plot : fullest;
  if (!group || groups.get(fullest).length < 2) return null;

  const members = groups.get(group);
  const usual = members.some((run) => run.summary.roles.solver.cost) ? "cost" : "tokens";
  const chosen = Object.hasOwn(SPEND_AXES, params.x) ? params.x : usual;
  const { label, write, of } = SPEND_AXES[chosen];
  // Runs are named after their data by default, and then it is the model or the time that differs.
  const isOwn = (run, key) => members.filter((other) => other[key] === run[key]).length === 1;
  const labelOf = (run) =>
    run[["name", "model"].find((key) => isOwn(run, key))] || `${run.name} ${run.tag}`;
  const higherIsBetter = leadScore(members[0]).higher_is_better;
  const points = members
    .filter((run) => of(run.summary.roles.solver) != null)
    .map((run) => {
      const { roles, answered, status, per_thousand: dollars } = run.summary;
      const { mean: y, ci, text, range, flattered } = leadScore(run);
      const doubt = flattered ? "many failures" : status !== "complete" && status;
      const x = of(roles.solver) / answered;
      const spend = chosen === "cost" ? dollars : write(x);
      return {
        x,
        y,
        ci,
        title: `${labelOf(run)}, on ${run.model}, ${status}: ${text} (${range}), ${label} ${spend}`,
        label: labelOf(run) + (doubt ? ` (${doubt})` : ""),
        href: addressOf(["run", run.file]),
        kind: doubt && doubt !== "decided" ? "hollow" : "",
      };
    });
  const isCrowded = points.length > MOST_LABELS;
  const described = ([run]) =>
    [run.data, plural(run.rows, "row"), run.metrics[0]].filter(Boolean).join(" · ");
  const missing = members.length - points.length;
  return card(
    `Score against ${chosen}`,
    [
      groups.size > 1
        ? menu(
            "plot",
            group,
            [...groups].map(([key, alike]) => [key, described(alike)]),
          )
        : described(members),
      segments(
        "x",
        chosen,
        Object.entries(SPEND_AXES).map(([key, { title }]) => [key, title]),
        {},
      ),
    ],
    points.length > 0 &&
      scatter({
        points: isCrowded ? withFrontAlone(points, higherIsBetter) : points,
        xLabel: label,
        writeX: write,
        higherIsBetter,
        height: 220,
      }),
    isCrowded && h("p.note.inset", "The runs in colour are those that no other beats for less."),
    missing > 0 && h("p.note.inset", `Not shown: ${plural(missing, "run")} of unknown ${chosen}.`),
  );
}

/** Among many points, only those keep their colour, interval and label that none beats for less. */
function withFrontAlone(points, higherIsBetter) {
  const worth = ({ y }) => (higherIsBetter ? y : -y);
  const front = [];
  for (const point of points.toSorted((a, b) => a.x - b.x || worth(b) - worth(a)))
    if (!point.kind && (!front.length || worth(point) > worth(front[0]))) front.unshift(point);
  const faded = (point) => ({ ...point, label: null, ci: null, kind: `${point.kind} minor` });
  return [
    ...points.filter((point) => !front.includes(point)).map(faded),
    ...front.map((point, n) => (n < MOST_LABELS ? point : { ...point, label: null })),
  ];
}

const problemList = (problems) =>
  problems.length > 0 &&
  h(
    "details.notice.warn.problems",
    { open: problems.length <= 3 },
    h("summary", h("b", `${plural(problems.length, "file")} could not be read`)),
    h(
      "ul",
      problems.map(({ file, problem }) =>
        h("li", problem.includes(file) ? problem : `${file}: ${problem}`),
      ),
    ),
  );
