// The candidates of "Find fixes", listed as their verdicts arrive.
import { replaceCells } from "./cells.js";
import { badge, button, fill, h, prose } from "./dom.js";
import { copy } from "./share.js";
import { diffBlock, smallPrint } from "./verdict.js";

export class Suggestions {
  #items = new Map();
  #summary = h("p", { role: "status" });
  #list = h("ol");
  #onPreview;
  element = h("div.gb-suggestions", { hidden: "" }, this.#summary, this.#list);

  constructor(onPreview) {
    this.#onPreview = onPreview;
  }

  show({ fixes, suggestions }) {
    const focused = this.#list.contains(document.activeElement) && document.activeElement;
    this.element.hidden = false;
    this.element.dataset.done = fixes.done;
    fill(this.#summary, prose([fixes.problem || fixes.summary, ...fixes.notes].join(" ")));
    fill(this.#list, suggestions.map((one, rank) => this.#item(one, rank === 0 && one.recommended)));
    if (focused) focused.focus({ preventScroll: true });
  }

  // An item is kept while its verdict stands, so that what the user opened stays open.
  #item(suggestion, best) {
    const key = JSON.stringify([suggestion.candidate, best]);
    if (!this.#items.has(key)) this.#items.set(key, this.#build(suggestion, best));
    return this.#items.get(key);
  }

  #build(suggestion, best) {
    const { id, title, diff, judgement, objection, tried } = suggestion.candidate;
    const outcome = h("p.gb-outcome", { role: "status" });
    const use = button("Use this", () => this.#use(suggestion, outcome), { class: "gb-primary" });
    return h(
      "li",
      { "data-verdict": judgement.verdict, "data-objection": Boolean(objection) && "" },
      h(
        "details",
        { open: best && "" },
        h("summary", {}, badge(judgement.verdict), " ", prose(title), objection && " (not recommended)"),
        h("p", {}, prose(`${judgement.reason} ${objection}`)),
        diffBlock(diff),
        smallPrint(judgement),
        h(
          "div.gb-actions",
          {},
          suggestion.recommended && use,
          tried && button("Show its graph", () => this.#onPreview(id)),
        ),
        outcome,
      ),
    );
  }

  async #use({ changes, advice }, outcome) {
    const files = changes.map(({ file }) => file).join(" and ");
    const obstacle = replaceCells(this.element, changes);
    if (!obstacle) return fill(outcome, `The edit is now in ${files}. `, advice.join(" "));
    const titled = changes.map((change) => `# ${change.file}\n${change.new}`);
    const text = changes.length > 1 ? titled.join("\n\n") : changes[0].new;
    if (await copy(text)) {
      return fill(outcome, `${obstacle} The new text is copied: paste it over ${files}. `, advice.join(" "));
    }
    fill(outcome, `${obstacle} Paste this over ${files}. `, advice.join(" "), h("pre", {}, text));
  }
}
