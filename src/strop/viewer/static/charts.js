// A scatter plot with intervals, and a histogram.

import { fill, h, svg } from "./dom.js";
import { UNKNOWN, plural, tick } from "./format.js";

const MARGIN = { top: 14, right: 24, bottom: 42, left: 60 };
const MOST_BINS = 32;
const BAR_HEIGHT = 52;

/** Round ticks that cover the values, and where a value lies between two pixels. */
function axis(values, from, to, most) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const rough = (high - low || Math.abs(high) || 1) / most;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 2.5, 5, 10].find((size) => size * unit >= rough);
  const first = Math.floor(low / step + 1e-9);
  const steps = Math.max(1, Math.ceil(high / step - 1e-9) - first);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, n) => (first + n) * step),
    at: (value) => from + ((to - from) * (value / step - first)) / steps,
  };
}

/**
 * A point is `{ x, y, ci?, label?, title, href, kind? }`, and `line` is a list of `[x, y]`.
 * It is drawn at its true size, so that text stays legible at any width. Up is always better.
 */
export function scatter({ points, line = [], xLabel, writeX, higherIsBetter, height = 250 }) {
  const frame = h(".plot", { style: { height: `${height}px` } });
  const draw = (width) => {
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const x = axis(
      [0, ...points.map((point) => point.x)],
      MARGIN.left,
      right,
      Math.max(2, width / 130),
    );
    const scores = points.flatMap((point) => [point.y, ...(point.ci ?? [])]);
    const y = axis(
      new Set(scores).size > 1 ? scores : [0, ...scores],
      ...(higherIsBetter ? [bottom, MARGIN.top] : [MARGIN.top, bottom]),
      5,
    );
    const place = labelPlacer(
      points.map((point) => [x.at(point.x), y.at(point.y)]),
      width,
    );
    return svg(
      "svg",
      { width, height, role: "group", "aria-label": `Score against ${xLabel}` },
      y.ticks.map((value) => [
        svg("line.grid", { x1: MARGIN.left, x2: right, y1: y.at(value), y2: y.at(value) }),
        svg("text.tick.end", { x: MARGIN.left - 10, y: y.at(value) + 4 }, tick(value)),
      ]),
      x.ticks.map((value) => svg("text.tick", { x: x.at(value), y: bottom + 18 }, writeX(value))),
      !higherIsBetter &&
        svg("text.tick.start", { x: MARGIN.left, y: height - 4 }, "↑ lower is better"),
      svg("text.tick", { x: (MARGIN.left + right) / 2, y: height - 4 }, xLabel),
      svg("polyline.trend", { points: line.map(([a, b]) => `${x.at(a)},${y.at(b)}`).join(" ") }),
      points.map(({ ci, label, title, href, kind, ...point }) => {
        const [cx, cy] = [x.at(point.x), y.at(point.y)];
        const spot = label && place(cx, cy, label);
        return svg(
          "a.point",
          { href, class: kind, "aria-label": title, tabindex: -1 },
          svg("title", title),
          ci && svg("line", { x1: cx, x2: cx, y1: y.at(ci[0]), y2: y.at(ci[1]) }),
          svg("circle", { cx, cy, r: 4.5 }),
          spot && svg("text", spot, label),
        );
      }),
    );
  };
  const observer = new ResizeObserver(([{ contentRect }]) =>
    frame.isConnected ? fill(frame, draw(contentRect.width)) : observer.disconnect(),
  );
  observer.observe(frame);
  return frame;
}

/** Finds room for each label beside its point, or none if it would cover something. */
function labelPlacer(dots, width) {
  const taken = dots.map(([x, y]) => ({ left: x - 5, right: x + 5, y }));
  return (x, y, text) => {
    const size = 6.4 * text.length;
    const box = [0, -13, 13, -20]
      .flatMap((lift) =>
        [x + 9, x - 9 - size].map((left) => ({ left, right: left + size, y: y + lift })),
      )
      .filter(({ left, right }) => left > MARGIN.left && right < width)
      .find(
        (box) =>
          !taken.some(
            (t) => t.left < box.right && box.left < t.right && Math.abs(t.y - box.y) < 12,
          ),
      );
    if (box) taken.push(box);
    return (
      box && {
        x: box.left > x ? box.left : box.right,
        y: box.y + 4,
        class: box.left > x ? null : "end",
      }
    );
  };
}

const ascending = (values) => Float64Array.from(values.filter((value) => value != null)).sort();

const quantile = (values, share) => values[Math.max(0, Math.ceil(share * values.length) - 1)];

/** The spread of the `shown` values, in front of that of `all`. Null values are unknown. */
export function histogram(title, all, shown, write) {
  const whole = ascending(all);
  const part = shown.length === all.length ? whole : ascending(shown);
  const figures = Object.entries({ median: 0.5, p95: 0.95, max: 1 }).map(([name, share]) =>
    h("span", `${name} `, h("b", part.length ? write(quantile(part, share)) : UNKNOWN)),
  );
  const head = h("header", h("h3", title), h(".figures", whole.length ? figures : "not reported"));
  if (!whole.length) return h("figure.spread", head);

  // One slow call would squeeze the rest into a single bar, so the last bar takes the far tail.
  const [low, lower, upper, tail] = [0, 0.25, 0.75, 0.9].map((share) => quantile(whole, share));
  const fence = Math.max(tail, upper + 3 * (upper - lower));
  const high = Math.min(whole.at(-1), fence > low ? fence : Infinity);
  const most = Math.min(MOST_BINS, Math.ceil(2.5 * Math.sqrt(whole.length)));
  const exact = (high - low) / most || 1;
  const step = whole.every(Number.isInteger) ? Math.ceil(exact) : exact;
  const bins = Math.min(most, Math.floor((high - low) / step) + 1);
  const counted = (values) => {
    const counts = Array(bins).fill(0);
    for (const value of values) counts[Math.min(bins - 1, Math.floor((value - low) / step))] += 1;
    return counts;
  };
  const [behind, front] = [counted(whole), counted(part)];
  const height = (n) =>
    n ? `${Math.max(2, Math.round((BAR_HEIGHT * n) / Math.max(...behind)))}px` : "0px";
  const bar = (n, bin) =>
    h("span", {
      style: { "--all": height(n), "--shown": height(front[bin]) },
      title: `From ${write(low + bin * step)}: ${plural(front[bin], "sample")}`,
    });
  return h(
    "figure.spread",
    head,
    h(".bars", { "aria-hidden": true, style: { height: `${BAR_HEIGHT}px` } }, behind.map(bar)),
    h(".ends", h("span", write(low)), h("span", write(high), high < whole.at(-1) && "+")),
  );
}
