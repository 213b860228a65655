// Lists the edits to choose from: a lesson's, the learner's own, and those that a search found.
/** @import { State } from "./state.js" */
import { all, aria, button, changeDetector, fill, h, prose, scrollWithin, sign } from "./dom.js";
import { isEmpty, keyOf, ownEdits } from "./state.js";

export class EditList {
  #offered;
  #onChoose;
  #onDiscard;
  #changed = changeDetector();
  #editChanged = changeDetector();
  #searchChanged = changeDetector();
  element = h("div.gb-edits", { role: "group", "aria-label": "Edits to try" });

  /**
   * @param {[label: string, edit: Texts][]} offered
   * @param {(edit: Texts) => void} onChoose
   * @param {() => void} onDiscard takes the edit on show off the learner's list
   */
  constructor(offered, onChoose, onDiscard = () => {}) {
    this.#offered = offered;
    this.#onChoose = onChoose;
    this.#onDiscard = onDiscard;
    new ResizeObserver(() => this.#reveal()).observe(this.element);
  }

  /** @param {State} state */
  draw(state) {
    const { edit, typed, trials, search } = state;
    if (!this.#changed(edit, typed, trials, search)) return;
    const { element } = this;
    const focused = all(element, ":focus")[0]?.dataset.name;
    const { scrollTop } = element;
    const offered = this.#offered.map(([label, texts]) => this.#choice(state, label, texts));
    const own = ownEdits(state).map((texts, index) =>
      h(
        "span.gb-own",
        {},
        this.#choice(state, `Your edit ${index + 1}`, texts),
        keyOf(texts) === keyOf(edit) &&
          button("×", this.#onDiscard, {
            class: "gb-discard",
            "aria-label": "Discard this edit",
            title: "Discard this edit",
          }),
      ),
    );
    const heading = h("b", {}, state.page.panels[0].has_finding ? "Try a fix" : "Try an edit");
    fill(
      element,
      offered.length + own.length > 0 && h("div.gb-chips", {}, heading, offered, own),
      search && this.#found(state, search),
    );
    element.scrollTop = scrollTop;
    all(element, "[data-name]")
      .find((one) => one.dataset.name === focused)
      ?.focus({ preventScroll: true });
    const [summary] = all(element, ".gb-found > p");
    const editChanged = this.#editChanged(edit);
    const searchChanged = this.#searchChanged(search?.done, search?.fixes.length);
    if (searchChanged && summary && !focused) {
      scrollWithin(element, summary, summary.parentElement ?? summary);
    } else if (editChanged && isEmpty(edit)) element.scrollTop = 0;
    if (editChanged || searchChanged) this.#reveal();
  }

  /** Scrolls to the edit on show. */
  #reveal() {
    const pressed = all(this.element, "[aria-pressed=true]");
    const focused = pressed.find((one) => one.matches(":focus"));
    // While a search runs, its list matters more than the edit that was on show before it.
    const isSearching = this.element.querySelector("[data-done=false]");
    const chosen = focused ?? (isSearching ? undefined : pressed.at(-1));
    if (chosen) scrollWithin(this.element, chosen);
  }

  /** @type {(state: State, search: py.FixSearch) => HTMLElement} */
  #found(state, { summary, problem, notes, fixes, done }) {
    return h(
      "div.gb-found",
      { "data-done": String(done) },
      done &&
        h("p", {}, prose(problem ? "No edit was tried, because of the unedited code:" : summary)),
      problem && h("p.gb-problem", {}, prose(problem)),
      !done && h("p", {}, "Edits found so far"),
      h(
        "ol",
        {},
        fixes.map(({ title, edit }) => h("li", {}, this.#choice(state, title, edit))),
      ),
      notes.map((note) => h("p.gb-hint", {}, prose(note))),
    );
  }

  /** @type {(state: State, name: string, edit: Texts) => HTMLElement} */
  #choice(state, name, edit) {
    const card = state.unseen.includes(keyOf(edit)) ? undefined : state.trials[keyOf(edit)]?.card;
    const verdict = card && `${card.verdict}${card.objection ? ", but not recommended" : ""}`;
    const mark = card
      ? sign(card.objection ? "objected" : card.verdict)
      : h("span.gb-sign", { "aria-hidden": "true" }, "○");
    const choice = button([mark, h("span", {}, prose(name))], () => this.#onChoose(edit), {
      "data-name": name,
      "data-verdict": card?.verdict,
      title: verdict ?? "not tried yet",
      "data-outcome-text": card?.objection ? "not advised" : card?.verdict,
    });
    aria(choice, "pressed", keyOf(edit) === keyOf(state.edit));
    return choice;
  }
}
