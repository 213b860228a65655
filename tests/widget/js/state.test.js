// The widget's state, without a browser: npm test
import assert from "node:assert/strict";
import { test } from "node:test";
import { opening, visibility } from "../../../widgets/gradblame/view/static/framing.js";
import {
  graphKey,
  initialState,
  keyOf,
  moveTo,
  ownEdits,
  redo,
  savedState,
  screenOf,
  type,
  undo,
  whenOf,
} from "../../../widgets/gradblame/view/static/state.js";
import { Store } from "../../../widgets/gradblame/view/static/store.js";

const CELL = "cell 2";
const [RIGHT, WRONG] = [{ [CELL]: "right" }, { [CELL]: "wrong" }];
const pageOf = (title, iteration = 0) => ({ panels: [{ title, iteration }, { title: "second" }] });
const [ORIGINAL, BEFORE, AFTER] = [pageOf("original"), pageOf("before", 2), pageOf("after", 2)];

const fresh = () => initialState("id", ORIGINAL, { texts: { [CELL]: "faulty" } });
const after = (state, step, ...rest) =>
  step ? after({ ...state, ...step(state) }, ...rest) : state;
const show = (edit) => (state) => moveTo(state, edit);
const key = (text) => (state) => type(state, CELL, text);
const judged = () => ({
  ...fresh(),
  trials: { [keyOf(RIGHT)]: { card: { verdict: "verified" }, drawable: true } },
  graphs: { [graphKey(RIGHT, 0)]: { before: BEFORE, after: AFTER } },
});

test("the order of an edit's files does not change its key", () => {
  assert.equal(keyOf({ a: "1", b: "2" }), keyOf({ b: "2", a: "1" }));
  assert.notEqual(keyOf({ a: "1", b: "2" }), keyOf({ a: "2", b: "1" }));
});

test("a verdict and its graph go with a keystroke, and come back with their text", () => {
  const shown = after(judged(), show(RIGHT));
  assert.deepEqual([screenOf(shown).trial.card.verdict, screenOf(shown).page], ["verified", AFTER]);
  const typed = after(shown, key("right!"));
  assert.deepEqual([screenOf(typed).trial, screenOf(typed).page], [undefined, ORIGINAL]);
  assert.equal(screenOf(after(typed, key("right"))).page, AFTER);
});

test("keystrokes in a row are one edit and one step of Undo", () => {
  const typed = after(fresh(), key("a"), key("ab"), key("abc"));
  assert.deepEqual(ownEdits(typed), [{ [CELL]: "abc" }]);
  assert.deepEqual(after(typed, undo).edit, {});
  assert.deepEqual(after(typed, undo, redo).edit, { [CELL]: "abc" });
});

test("typing the original text is no edit", () => {
  const typed = after(fresh(), key("faulty!"), key("faulty"));
  assert.deepEqual([screenOf(typed).isEdited, ownEdits(typed)], [false, []]);
});

test("another edit ends Redo, and a typed edit stays in the list", () => {
  const state = after(fresh(), key("mine"), undo, show(WRONG));
  assert.deepEqual([redo(state), ownEdits(state)], [{}, [{ [CELL]: "mine" }]]);
  assert.deepEqual(undo(fresh()), {});
});

test("the message, the steps and Before do not pass to another edit", () => {
  const used = { ...after(judged(), show(RIGHT)), message: "done", advice: {}, before: true };
  const { message, advice, before } = after(used, show(WRONG));
  assert.deepEqual([message, advice, before], ["", null, false]);
});

test("another finding waits for its own graphs", () => {
  const store = new Store(after(judged(), show(RIGHT)));
  store.openPanel(1);
  assert.deepEqual([store.state.panel, store.state.afterPanel], [0, 1]);
  store.update({ before: true });
  store.openPanel(1);
  assert.deepEqual([store.screen.awaitsGraphs, store.choice.side], [true, "original"]);
});

test("the title names the run and the iteration", () => {
  const shown = after(judged(), show(RIGHT));
  const states = [fresh(), shown, { ...shown, before: true }, after(shown, show(WRONG))];
  assert.deepEqual(states.map(screenOf).map(whenOf), [
    "",
    "After the edit, iteration 2: ",
    "Before the edit, iteration 2: ",
    "Before the edit: ",
  ]);
});

const saved = (more) =>
  savedState({
    pages: [ORIGINAL, BEFORE, AFTER],
    originals: { [CELL]: "faulty" },
    edits: [{ texts: RIGHT, card: { verdict: "verified" }, graphs: [[1, 2]] }],
    panel: 0,
    ...more,
  });

test("a recording opens on the fault, and gives no verdict away", () => {
  const state = saved({ file: CELL });
  assert.deepEqual([screenOf(state).page, state.unseen], [ORIGINAL, [keyOf(RIGHT)]]);
  const shown = after(state, show(RIGHT));
  assert.deepEqual([screenOf(shown).page, shown.unseen], [AFTER, []]);
});

test("an export opens on its edit, at the side that was on show", () => {
  assert.equal(screenOf(saved({ file: "", side: "after" })).page, AFTER);
  assert.equal(screenOf(saved({ file: "", side: "before" })).page, BEFORE);
});

test("a drawing that is too large opens on the fault, with text of 11 px", () => {
  const boxes = [0, 1000, 2000].map((top) => ({ left: 0, top, right: 200, bottom: top + 50 }));
  const pane = { width: 400, height: 300 };
  const at = opening({ size: { width: 200, height: 2050 }, boxes }, [[boxes[1]]], pane, 1.1);
  assert.ok(12 * at.scale >= 11);
  assert.equal(visibility(boxes[1], at, pane), "inside");
});
