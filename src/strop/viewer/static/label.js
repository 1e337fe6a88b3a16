// Labelling answers drawn at random. The server never sends this page a grade.

import { addressOf, changed, currentAddress, go } from "./address.js";
import { fill, h } from "./dom.js";
import { count, directed, plural } from "./format.js";
import { Unreachable, load, sendLabel } from "./source.js";
import { fieldList } from "./trace.js";
import { byline, emptyState, iconButton, notice, picture } from "./widgets.js";

export function labelPage({ name }, file, metric) {
  const node = h(".page.stack.labelling", h("p.pending", "Drawing an answer…"));
  let [state, isBusy, draws] = [null, false, 0];
  name("Labelling");

  async function draw({ place = currentAddress().params.at ?? "", problem, note } = {}) {
    const turn = ++draws;
    isBusy = true;
    try {
      const loaded = await load("label", file, metric, place);
      if (turn !== draws) return;
      state = loaded;
      if (note && state.answer) state.answer.note = note;
      fill(node, labelling(state, { file, metric, problem, choose, keepNote }));
      scrollTo(0, 0);
    } finally {
      if (turn === draws) isBusy = false;
    }
  }

  // A key that is pressed before the next answer shows must not label it unseen.
  async function choose(label, note) {
    if (isBusy) return;
    isBusy = true;
    const { place, answer } = state;
    try {
      await sendLabel({ file, metric, key: answer.key, label, note, replaces: answer.label });
      if (currentAddress().params.at == null) await draw();
      else go(changed({ at: null }));
    } catch (error) {
      const keepPage = () => {
        fill(node.querySelector(".problem"), notice("bad", error.message));
        isBusy = false;
      };
      if (error instanceof Unreachable) keepPage();
      else await draw({ place, problem: error.message, note }).catch(keepPage);
    }
  }

  function keepNote(note) {
    const { key, label } = state.answer;
    sendLabel({ file, metric, key, label: String(label), note, replaces: label }).catch((error) =>
      fill(node.querySelector(".problem"), notice("bad", error.message)),
    );
  }

  return { node, done: draw(), draw };
}

function labelling(state, { file, metric, problem, ...actions }) {
  const { answer, place, first, labelled, total } = state;
  const done = addressOf(["run", file], { metric });
  const step = (icon, label, key, to) =>
    iconButton(icon, label, () => go(changed({ at: to === first ? null : to })), {
      disabled: to < 0 || to > first,
      "data-press": key,
    });
  const part = (title, content) => h("section.part", h("header", h("h3", title)), content);
  return [
    h(
      "header.title",
      h(
        "",
        h("h1", `Label ${state.name} for ${directed(metric, state.higher_is_better)}`),
        byline(`${count(labelled)} of ${plural(total, "answer")} labelled`, state.path),
      ),
      h(
        ".actions",
        step("left", "Previous answer", "k", place - 1),
        step("right", "Next answer", "j", place + 1),
        h("a.button", { href: done, "data-press": "Escape" }, "Done"),
      ),
    ),
    h(".problem", problem && notice("bad", problem)),
    answer
      ? [
          h(
            ".card.body",
            state.criterion && part("Rubric", h("p.prose", state.criterion)),
            answer.given.length > 0 && part("Input", fieldList(answer.given, answer.files)),
            unplacedImages(answer),
            part("Answer", fieldList(answer.outputs, answer.files)),
          ),
          labelChoices(state, actions),
        ]
      : emptyState(
          "Every answer has a label",
          h(
            "a.button",
            { href: addressOf(["run", file], { tab: "calibration", metric }) },
            "See the calibration",
          ),
        ),
  ];
}

/** The images that a row gave as paths, which no field's text refers to by digest. */
const unplacedImages = ({ given, files }) =>
  Object.entries(files)
    .filter(([digest, { image }]) => image && !given.some(([, text]) => text.includes(digest)))
    .map(([, file]) => picture(file));

/** A choice is `[value, text, key]`. A judge with no fixed verdicts also takes any number. */
function labelChoices({ scale, answer, is_graded: isGraded, higher_is_better: higher }, actions) {
  const { choose, keepNote } = actions;
  const points = scale.filter((point) => typeof point === "number");
  const isFixed = scale.length > 0;
  // A digit that begins a longer number, as 1 does 10, must not save a label by itself.
  const areDigits = points.every((point) => /^\d$/.test(point));
  const verdicts = [
    [Number(higher), "Pass", "p"],
    [Number(!higher), "Fail", "f"],
    ...(isFixed ? [] : [[0.5, "Half", "h"]]),
  ];
  const choices = points.length
    ? points.map((point) => [point, point, areDigits ? point : null])
    : verdicts.filter(() => isGraded);
  const field = (kind, label, key, more) => {
    const naming = { placeholder: label, "aria-label": label, "data-press": key };
    const input = h("input", { type: "text", maxlength: 10_000, ...naming, ...more });
    return [h("label.search", { class: kind }, input, h("kbd", key)), input];
  };
  const [noteBox, note] = field("note-box", "Note", "n", {
    value: answer.note,
    onchange: ({ target }) => answer.label != null && keepNote(target.value),
  });
  const [otherBox] = field("other", choices.length && !isFixed ? "Other score" : "Score", "s", {
    onkeydown: ({ key, target }) => key === "Enter" && choose(target.value, note.value),
  });
  const button = ([value, text, key]) =>
    h(
      "button",
      {
        onclick: () => choose(String(value), note.value),
        "aria-pressed": value === answer.label,
        "data-press": key,
        "data-once": true,
      },
      text,
      key != null && key !== text && h("kbd", key),
    );
  const hasKeys = isFixed && choices.every(([, , key]) => key != null);
  return h(".card.toolbar.choices", choices.map(button), !hasKeys && otherBox, noteBox);
}
