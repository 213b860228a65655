// The list of edits in a recording, where each verdict is known and no code can run.
/** @import { Screen, State } from "./state.js" */
/** @import { Store } from "./store.js" */
import { aria, button, h } from "./dom.js";
import { EditList } from "./edits.js";
import { moveTo } from "./state.js";

export class RecordedEdits {
  #list;
  #reset;

  /**
   * @param {Store} store
   * @param {py.SavedPage} saved
   */
  constructor(store, { edits, torch }) {
    /** @param {Texts} edit */
    const show = (edit) => store.update(moveTo(store.state, edit));
    this.#list = new EditList(
      edits.map(({ label, texts }) => [label, texts]),
      show,
    );
    this.#reset = button("Reset", () => show({}), { title: "Show the original code" });
    const what = edits.length ? "The verdicts were" : "This run was";
    const note = h("p.gb-hint", {}, `${what} recorded with torch ${torch}.`);
    const bar = h("div.gb-actions.gb-recorded", {}, note, edits.length && this.#reset);
    this.element = h("div.gb-workbench", {}, this.#list.element, bar);
  }

  /** @type {(state: State, screen: Screen) => void} */
  draw(state, { isEdited }) {
    aria(this.#reset, "disabled", !isEdited);
    this.#list.draw(state);
  }
}
