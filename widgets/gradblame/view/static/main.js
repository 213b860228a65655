// The two entry points: a widget with a kernel behind it, and one without.
import { h } from "./dom.js";
import { Frame } from "./frame.js";
import { Kernel } from "./kernel.js";
import { initialState, savedState } from "./state.js";
import { Store } from "./store.js";
import { followTheme } from "./theme.js";

/** @param {{model: Model, el: HTMLElement}} context */
export function render({ model, el }) {
  /** @type {py.Opening} */
  const { id, page, offer } = JSON.parse(model.get("opening"));
  const kernel = new Kernel(model);
  const store = new Store(initialState(id, page, offer));
  const frame = new Frame(store, kernel, offer);
  const stopFollowing = followTheme(frame.root, false);
  // The output before this one is a picture of the same graph: see still.py.
  const still = `[data-gb-still="${id}"]`;
  el.append(
    h("style", {}, `${still}, .jp-OutputArea-child:has(${still}) { display: none }`),
    frame.element,
  );
  frame.start();
  return () => {
    stopFollowing();
    if (store.state.job) kernel.tell("cancel"); // its Cancel button is gone
    kernel.close();
  };
}

/**
 * Shows a recording or an exported page. Neither has a kernel, or makes a request.
 * @type {(parent: HTMLElement, json: string) => void}
 */
export function renderRecorded(parent, json) {
  /** @type {py.SavedPage} */
  const saved = JSON.parse(json);
  const frame = new Frame(new Store(savedState(saved)), null, saved.file ? saved : null);
  followTheme(frame.root, true);
  parent.append(frame.element);
  frame.start();
}
