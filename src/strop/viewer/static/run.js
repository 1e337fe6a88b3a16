// One run: its totals, its rows with their filters, and the charts beside them.

import { changed, currentAddress } from "./address.js";
import { histogram } from "./charts.js";
import { confusionCard } from "./confusion.js";
import { byKey, h, refill } from "./dom.js";
import { count, duration } from "./format.js";
import { setupView } from "./program.js";
import { calibrationView } from "./report.js";
import { rowPanel } from "./row.js";
import { runHead } from "./run-head.js";
import {
  CLOSED_ROW,
  filterControls,
  noRows,
  rowAddress,
  rowsNote,
  sampleColumns,
} from "./run-rows.js";
import { Samples } from "./samples.js";
import { PACE, keepLooking, load } from "./source.js";
import { PAGE_SIZE, dataTable, itemsOn, pageOf, pager } from "./table.js";
import { card, searchBox, showSearch } from "./widgets.js";

export function runPage({ signal, name }, file) {
  const [head, filters, table, foot] = [h(".stack"), h(".filters"), h(""), h("")];
  const [matrix, spreads, program, calibration] = [h(""), h(""), h(""), h("")];
  const search = searchBox("Search rows");
  const rows = h(
    ".split",
    h("section.card", h(".toolbar", search, filters), table, foot),
    h("aside.stack", matrix, spreads),
  );
  const panel = rowPanel(file);
  const node = h(".page.stack", head, rows, program, calibration, panel.node);
  let run, setup, samples;
  let [offset, pieces, drawnAt] = [0, 0, -Infinity];
  rows.hidden = true;

  function draw() {
    if (!run || signal.aborted) return;
    const { params } = currentAddress();
    const metric = Math.max(0, run.metrics.indexOf(params.metric));
    const gradeOf = (at) => samples.gradeOf(metric, at);
    const worst = run.summary?.scores[run.metrics[metric]]?.worst;
    const columns = sampleColumns(samples, setup, metric, worst);
    const outputs = run.confusion?.map(({ output }) => output) ?? [];
    const confusion = run.confusion?.[Math.max(0, outputs.indexOf(params.output))];
    const matching = samples.matching(params, columns, metric, confusion?.output);
    const shown = params.grade ? matching.filter((at) => gradeOf(at) === params.grade) : matching;
    const open = params.row == null ? null : samples.find(params.row, params.of);
    const place = shown.indexOf(open);
    const page = place < 0 ? pageOf(params, shown.length) : Math.floor(place / PAGE_SIZE);
    const view = [pieces, params];

    name(run.name);
    showSearch(search, params.q);
    program.hidden = params.tab !== "program";
    calibration.hidden = params.tab !== "calibration";
    rows.hidden = !program.hidden || !calibration.hidden;
    node.ariaBusy = !run.summary;
    refill(head, [run.summary, run.has_labels, params], () =>
      runHead(run, setup, samples, metric, params),
    );
    refill(
      calibration,
      [calibration.hidden, metric, run.edition, run.summary?.status],
      () => !calibration.hidden && calibrationView(file, run.metrics[metric]),
    );
    refill(program, run.edition, () => setupView(setup));
    refill(filters, [view, run.summary?.causes], () =>
      filterControls(
        run,
        samples.positions.some((at) => samples.marks[metric]?.score[at] != null && gradeOf(at)),
        matching.map(gradeOf),
        params,
      ),
    );
    const listed = itemsOn(page, shown);
    refill(
      table,
      [
        listed,
        listed.map((at) => [samples.latency[at], samples.marks[metric]?.text[at], gradeOf(at)]),
        worst,
        run.edition,
        samples.positions.length > 0,
        params,
      ],
      () =>
        listed.length
          ? dataTable("Rows", columns, listed, {
              sort: params.sort,
              isCurrent: (at) => at === open,
            })
          : noRows(samples),
    );
    refill(foot, [view, !run.summary], () =>
      pager(page, shown.length, rowsNote(run, samples, shown), CLOSED_ROW),
    );
    refill(
      matrix,
      [run.confusion, params],
      () => confusion && confusionCard(confusion, outputs, params),
    );
    const spread = (title, values, write) =>
      histogram(
        title,
        samples.positions.map((at) => values[at]),
        shown.map((at) => values[at]),
        write,
      );
    refill(
      spreads,
      [view, !run.summary],
      () =>
        run.summary &&
        card(
          "Spread",
          "of the rows shown",
          spread("Latency", samples.latency, duration),
          spread("Tokens", samples.tokens, count),
        ),
    );

    const isMissing = params.row != null && open == null && run.summary;
    const close = changed({ ...CLOSED_ROW, page: page ? page + 1 : null });
    const linkTo = (at) => at != null && rowAddress(samples, at);
    const wasOpen = panel.at;
    panel.show({
      run,
      setup,
      samples,
      at: open,
      isMissing,
      params,
      close,
      linkTo,
      previous: shown[place - 1],
      next: shown[place + 1],
    });
    if (open !== wasOpen) {
      const link = byKey(table, `row ${open ?? wasOpen}`);
      link?.scrollIntoView({ block: "nearest" });
      if (open == null) link?.focus();
    }
    drawnAt = performance.now();
  }

  const done = keepLooking(signal, async () => {
    const piece = await load("run", file, offset);
    if (piece.edition !== run?.edition && offset > 0) {
      offset = 0;
      return PACE.now;
    }
    if (offset === 0) [setup, samples] = [piece.setup, new Samples(piece)];
    samples.add(piece.columns);
    if (piece.next !== offset) pieces += 1;
    if (offset === 0 || !piece.more) run = piece;
    offset = piece.next;
    // While a large log comes in, drawing it now and then leaves the time for reading it.
    if (!piece.more || performance.now() - drawnAt > 600) draw();
    if (piece.more) return PACE.now;
    return run.summary.status === "running" ? PACE.live : PACE.idle;
  });
  return { node, done, draw };
}
