// The controls above the code: the list of edits to try, Apply, Undo and Find fixes.
/** @import { Kernel } from "./kernel.js" */
/** @import { Screen, State } from "./state.js" */
/** @import { Store } from "./store.js" */
import { aria, bringIntoView, button, h } from "./dom.js";
import { EditList } from "./edits.js";
import { NotebookLink } from "./notebook.js";
import { moveTo, redo, same, type, undo } from "./state.js";
import { SavedWork } from "./storage.js";
import { Trials } from "./trials.js";

export class Workbench {
  #store;
  #root;
  #work;
  #list;
  #apply = button("Apply", () => this.#act(() => this.trials.apply()), {
    title: "Run the edit (Ctrl+Enter)",
  });
  #undo = button("Undo", () => this.#store.update(undo(this.#store.state)));
  #redo = button("Redo", () => this.#store.update(redo(this.#store.state)));
  #reset = button("Reset", () => this.#store.update(moveTo(this.#store.state, {})), {
    title: "Show the original code",
  });
  /** Whether the browser has stored the learner's edits. */
  isSaved = true;

  /**
   * @param {Store} store
   * @param {Kernel} kernel
   * @param {py.Offer} offer
   * @param {HTMLElement} root
   * @param {(needs: py.VerdictCard["needs"]) => void} onLimits
   */
  constructor(store, kernel, offer, root, onLimits) {
    this.#store = store;
    this.#root = root;
    this.showLimits = onLimits;
    this.notice = offer.notice;
    this.#work = new SavedWork(store.state.id, offer);
    store.update(this.#work.load(store.state));
    this.trials = new Trials(store, kernel);
    this.notebook = new NotebookLink(store, kernel, root, offer);
    this.#list = new EditList(
      offer.edits,
      (edit) => this.#act(() => this.trials.choose(edit)),
      () => this.#discard(),
    );
    /** @type {import("./editor.js").Editing} */
    this.editing = {
      onFocus: () => kernel.tell("warm_up"),
      onType: (file, text) => store.update(type(store.state, file, text)),
      onSubmit: () => this.#apply.click(),
      onLeave: () => this.#apply.focus({ preventScroll: true }),
    };
    const find = button("Find fixes", () => this.#act(() => this.trials.find()), {
      class: "gb-find",
    });
    const copy = button("Copy", () => this.notebook.copy());
    const limits = button("Limits", () => onLimits(""), { title: "What a trial may use and do" });
    const quiet = h("div.gb-quiet", {}, this.#undo, this.#redo, this.#reset, copy, limits);
    const bar = h("div.gb-actions", {}, this.#apply, quiet, offer.findable && find);
    this.element = h("div.gb-workbench", {}, this.#list.element, bar);
    if (offer.edits.length) kernel.tell("warm_up");
    this.trials.recall();
  }

  /** @type {(state: State, screen: Screen) => void} */
  draw(state, { isEdited, trial }) {
    this.isSaved = this.#work.save(state);
    this.#apply.classList.toggle("gb-primary", isEdited && !trial && !state.job);
    aria(this.#undo, "disabled", !state.past.length);
    aria(this.#redo, "disabled", !state.future.length);
    aria(this.#reset, "disabled", !isEdited);
    this.#list.draw(state);
  }

  /** Runs the edit on show, or else the search, as it is now. */
  runAgain() {
    this.#act(() => (this.#store.screen.isEdited ? this.trials.apply() : this.trials.find()));
  }

  /**
   * Brings the frame into view, since the action changes both the graph and the verdict.
   * @param {() => void} action
   */
  #act(action) {
    bringIntoView(this.#root);
    action();
  }

  #discard() {
    const { state } = this.#store;
    this.#store.update({
      ...moveTo(state, {}),
      typed: state.typed.filter((one) => !same(one, state.edit)),
    });
  }
}
