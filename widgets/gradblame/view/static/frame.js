// Lays the parts out in one frame of fixed height, and draws each of them from the state.
/** @import { Kernel } from "./kernel.js" */
/** @import { Store } from "./store.js" */
import { CodePane } from "./code.js";
import { h, keys } from "./dom.js";
import { Explorer } from "./explorer.js";
import { Header } from "./header.js";
import { RecordedEdits } from "./recorded.js";
import { VerdictBox } from "./verdict.js";
import { Workbench } from "./workbench.js";

export class Frame {
  #store;
  #parts;

  /**
   * @param {Store} store
   * @param {Kernel | null} kernel null in a recording or an exported page
   * @param {py.Offer | py.SavedPage | null} offer the edits to try, live or recorded
   */
  constructor(store, kernel, offer) {
    // Without the last two attributes, typing "dd" here would delete the notebook's cell.
    this.root = h("div.gb", {
      role: "group",
      "aria-label": "gradblame",
      tabindex: 0,
      "data-lm-suppress-shortcuts": "true",
    });
    // It holds the frame's place in the page while the frame fills the window.
    this.element = h("div.gb-place", {}, this.root);
    const bench =
      (kernel &&
        offer &&
        "limits" in offer &&
        new Workbench(store, kernel, offer, this.root, (needs) => explorer.showLimits(needs))) ||
      null;
    const recorded = offer && "torch" in offer ? new RecordedEdits(store, offer) : null;
    const code = new CodePane(
      offer?.file,
      (file, line) => explorer.pickLine(file, line),
      bench?.editing,
    );
    /** @type {Explorer} */
    const explorer = new Explorer(store, kernel, code, bench && (() => bench.runAgain()));
    const header = new Header(store, kernel, this.root, () => explorer.view);
    const verdict = new VerdictBox(bench, offer);
    const side = h("div.gb-side", {}, (bench ?? recorded)?.element, code.element, verdict.element);
    this.root.append(header.element, explorer.element, side);

    const shortcut = keys({
      ",": () => explorer.timeline.step(-1),
      ".": () => explorer.timeline.step(1),
      "/": () => {
        explorer.showWhole(true);
        explorer.search.input.focus();
      },
      f: () => explorer.toFault(),
      Backspace: () => explorer.foldBack(),
      Escape: () => explorer.closeDrawer() || header.fillWindow(false),
    });
    this.root.addEventListener("keydown", (event) => {
      if (event.key === "s" && (event.ctrlKey || event.metaKey)) return this.#passOn(event);
      const target = /** @type {Element} */ (event.target);
      if (!target.matches("textarea, select, input:not([type=range])")) shortcut(event);
    });
    this.#store = store;
    this.#parts = [header, bench, recorded, verdict, code, explorer];
  }

  /**
   * Repeats a key outside the frame, where the notebook's own shortcuts are on.
   * @param {KeyboardEvent} event
   */
  #passOn(event) {
    if (!this.element.dispatchEvent(new KeyboardEvent("keydown", event))) event.preventDefault();
  }

  start() {
    this.#store.listen((state, screen) => {
      for (const part of this.#parts) part?.draw(state, screen);
      this.root.dataset.busy = String(Boolean(state.job) || screen.awaitsGraphs);
    });
    this.root.dataset.drawn = "true";
  }
}
