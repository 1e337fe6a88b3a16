// What changed between two programs.

import { h } from "./dom.js";

const MOST_WORD_PAIRS = 1_000_000;
const CONTEXT_WORDS = 12;

/** Changes as `strop.compare` gives them: each has an address, a summary and perhaps diff lines. */
export const changeList = (changes) =>
  h(
    "ul.changes",
    changes.map(({ address, summary, lines }) =>
      h(
        "li",
        h("header", h("code", address), h("span.soft", summary)),
        lines.length > 0 && diffBlock(lines),
      ),
    ),
  );

function diffBlock(lines) {
  const texts = lines.map((line) => line.slice(1));
  // Where added lines follow removed ones, the nth of each may be an edit of the other.
  for (const { index, 1: removed, 2: added } of lines
    .map((line) => line[0])
    .join("")
    .matchAll(/(-+)(\++)/g)) {
    for (let n = 0; n < Math.min(removed.length, added.length); n++) {
      const [old, now] = [index + n, index + removed.length + n];
      [texts[old], texts[now]] = markEdits(texts[old], texts[now]);
    }
  }
  const tags = { "+": "ins", "-": "del" };
  return h(
    ".diff",
    lines.map(([sign], n) => h(tags[sign] ?? "span", h("span.sign", sign), h("span", texts[n]))),
  );
}

/** Two lines with the words marked that only one of them has, unless they have little in common. */
function markEdits(old, now) {
  const [a, b] = [old, now].map((line) => line.match(/\s*\S+\s*/g) ?? []);
  const shortest = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < shortest && a[start] === b[start]) start++;
  while (start + end < shortest && a.at(-1 - end) === b.at(-1 - end)) end++;
  const middles = [a, b].map((words) => words.slice(start, words.length - end));
  const marked = alignWords(...middles);
  const kept = start + end + marked[0].filter((word) => typeof word === "string").length;
  if (2 * kept <= shortest) return [old, now];
  const [head, tail] = [a.slice(0, start), a.slice(a.length - end)];
  return marked.map((words) => withoutLongRuns([...head, ...words, ...tail]));
}

/** Words, with each long run of unmarked ones behind a button, so that the edits are in view. */
function withoutLongRuns(words) {
  const runs = [[]];
  for (const word of words)
    if (typeof word === "string") runs.at(-1).push(word);
    else runs.push(word, []);
  return runs.map((run, n) => {
    if (!Array.isArray(run)) return run;
    const [from, to] = [
      n ? CONTEXT_WORDS : 0,
      run.length - (n < runs.length - 1 ? CONTEXT_WORDS : 0),
    ];
    if (to - from < 2 * CONTEXT_WORDS) return run.join("");
    const text = (...range) => run.slice(...range).join("");
    const onclick = ({ target }) => target.replaceWith(h("span", text(from, to)));
    return [text(0, from), h("button.elided", { onclick }, `${to - from} words`), text(to)];
  });
}

/** Two lists of words, with those marked that are not in their longest common sequence. */
function alignWords(a, b) {
  if (a.length * b.length > MOST_WORD_PAIRS)
    return [a, b].map((words) => [h("mark", words.join(""))]);
  const alike = (i, j) => a[i].trim() === b[j].trim();
  // shared[i][j] is the length of the longest sequence of words common to a[i:] and b[j:].
  const shared = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--)
    for (let j = b.length - 1; j >= 0; j--)
      shared[i][j] = alike(i, j)
        ? shared[i + 1][j + 1] + 1
        : Math.max(shared[i + 1][j], shared[i][j + 1]);

  const [left, right] = [[], []];
  while (left.length < a.length || right.length < b.length) {
    const [i, j] = [left.length, right.length];
    if (i < a.length && j < b.length && alike(i, j)) {
      left.push(a[i]);
      right.push(b[j]);
    } else if (j === b.length || (i < a.length && shared[i + 1][j] >= shared[i][j + 1]))
      left.push(h("mark", a[i]));
    else right.push(h("mark", b[j]));
  }
  return [left, right];
}
