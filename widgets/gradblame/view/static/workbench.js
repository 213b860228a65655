// Live fixing: the offered edits, the editor, "Find fixes", and the verdict on what was tried.
import { badge, button, fill, h, holdAt, prose } from "./dom.js";
import { Editor } from "./editor.js";
import { PATIENCE, WAITING } from "./kernel.js";
import { copy } from "./share.js";
import { Suggestions } from "./suggestions.js";
import { verdictCard } from "./verdict.js";

export class Workbench {
  #model;
  #kernel;
  #explorer;
  #original;
  #offer;
  #editor;
  #job = null;
  #ended; // settles once the kernel has ended the job before
  #attempt = null;
  #panel = 0; // of the original run
  #history = []; // earlier { text, attempt }, for Undo
  #settled; // the text as last applied, offered or restored
  #offered;
  #status = h("span", { role: "status" });
  #progress = h("progress", { "aria-label": "Progress" });
  #cancel = button("Cancel", () => this.#stop());
  #result = h("div", { "aria-live": "polite" });
  #undo = button("Undo", () => this.#goBack());
  #reset = button("Reset", () => this.#startOver());
  #toggle = button("Edit the code", () => this.#toggleEditor(), { "aria-expanded": "false" });
  #suggestions = new Suggestions((candidate) => this.#preview(candidate));
  #drawer = h("div.gb-drawer", { hidden: "" });

  constructor(model, kernel, explorer, original) {
    [this.#model, this.#kernel, this.#explorer, this.#original] = [model, kernel, explorer, original];
    const { file, text, edits, findable } = (this.#offer = model.get("offer"));
    this.#editor = new Editor({
      label: `Code of ${file}`,
      onInput: () => this.#refresh(),
      onSubmit: () => this.#apply(this.#editor.text),
    });
    this.#settled = text ?? "";
    this.#editor.text = model.get("draft");
    this.#offered = edits.map(([label, edited]) => [edited, button(prose(label), () => this.#apply(edited))]);
    fill(
      this.#drawer,
      this.#editor.element,
      h(
        "div.gb-actions",
        {},
        button("Apply", () => this.#apply(this.#editor.text), { class: "gb-primary" }),
        h("span.gb-hint", {}, `Ctrl+Enter. This is a copy of ${file}, run apart from your notebook.`),
      ),
    );
    const editing = text != null && [this.#toggle, this.#undo, this.#reset, button("Copy", () => this.#copy())];
    this.element = h(
      "div.gb-workbench",
      {},
      h("div.gb-actions", {}, h("b", {}, findable ? "Try a fix" : "Try an edit"), this.#offered.map((one) => one[1])),
      h("div.gb-actions.gb-own", {}, editing, findable && button("Find fixes", () => this.#find())),
      this.#drawer,
      h("div.gb-actions.gb-status", {}, this.#progress, this.#status, this.#cancel),
      this.#result,
      this.#suggestions.element,
    );
    this.element.toggleAttribute("data-offers", edits.length > 0);
    kernel.onProgress = (search) => this.#job?.searching && this.#showSearch(search);
    if (this.#editor.text !== this.#settled) this.#drawer.hidden = false;
    if (edits.length) kernel.tell("warm");
    this.#refresh();
  }

  #refresh() {
    const { text } = this.#editor;
    const busy = Boolean(this.#job);
    const untouched = text === this.#offer.text && !this.#attempt;
    this.#progress.hidden = this.#cancel.hidden = !busy;
    this.element.dataset.busy = busy;
    this.#toggle.setAttribute("aria-expanded", !this.#drawer.hidden);
    this.#undo.setAttribute("aria-disabled", !this.#history.length && text === this.#settled);
    this.#reset.setAttribute("aria-disabled", untouched);
    for (const [edited, offer] of this.#offered) offer.setAttribute("aria-pressed", edited === text);
    if (this.#model.get("draft") !== text) {
      this.#model.set("draft", text);
      this.#model.save_changes();
    }
  }

  #toggleEditor() {
    this.#drawer.hidden = !this.#drawer.hidden;
    this.#refresh();
    if (this.#drawer.hidden) return;
    this.#editor.focus();
    this.#kernel.tell("warm");
  }

  // Remembers what is on screen, typing that was never applied included, and moves on to `text`.
  #moveTo(text) {
    const typed = this.#editor.text;
    this.#history.push({ text: this.#settled, attempt: this.#attempt });
    if (typed !== this.#settled && typed !== text) this.#history.push({ text: typed, attempt: null });
    if (typed !== text) this.#editor.text = text;
    this.#settled = text;
  }

  async #apply(text) {
    this.#moveTo(text);
    this.#present(null, { keepGraph: true });
    const attempt = await this.#run("Running the edit…", "apply", { text, panel: this.#openPanel() });
    if (attempt) this.#present(attempt);
  }

  async #preview(candidate) {
    const attempt = await this.#kernel
      .ask("preview", { candidate, panel: this.#openPanel() })
      .catch((error) => void (this.#status.textContent = error.message));
    if (attempt) this.#present(attempt);
  }

  async #find() {
    const search = await this.#run("Looking for fixes…", "find", {}, { searching: true });
    if (search) this.#suggestions.show(search);
  }

  #showSearch(search) {
    const { tried, planned, seconds_left: left } = search.fixes;
    const estimate = left == null ? "" : ` About ${Math.ceil(left)} s left.`;
    if (planned) Object.assign(this.#progress, { max: planned, value: tried });
    if (planned) this.#status.textContent = `Tried ${tried} of ${planned} edits.${estimate}`;
    this.#suggestions.show(search);
  }

  // One job at a time: a new one ends the one before. Gives null if it failed or was ended.
  async #run(message, type, args, traits = {}) {
    this.#endJob();
    const job = (this.#job = { ...traits });
    const say = (text) => this.#job === job && (this.#status.textContent = text);
    let [result, failure] = [null, ""];
    say(message);
    this.#progress.removeAttribute("value");
    this.#refresh();
    try {
      const slow = setTimeout(() => say(WAITING), PATIENCE);
      await this.#ended;
      clearTimeout(slow);
      say(message);
      if (this.#job === job) result = await this.#kernel.ask(type, args, (late) => say(late ? WAITING : message));
    } catch (error) {
      failure = error.message;
    }
    if (this.#job !== job) return job.searching && !this.#job?.searching ? result : null;
    this.#finish(failure);
    return result;
  }

  #finish(message) {
    if (document.activeElement === this.#cancel) this.element.querySelector("button").focus();
    this.#job = null;
    this.#status.textContent = message;
    this.#refresh();
  }

  #endJob() {
    if (this.#job) this.#ended = this.#kernel.tell("cancel");
  }

  #stop() {
    this.#endJob();
    this.#finish(this.#job ? "Cancelled." : "");
  }

  #goBack() {
    const typed = this.#editor.text !== this.#settled;
    const state = typed ? { text: this.#settled, attempt: this.#attempt } : this.#history.pop();
    if (!state) return;
    this.#stop();
    this.#editor.text = this.#settled = state.text;
    this.#present(state.attempt);
  }

  #startOver() {
    this.#stop();
    this.#moveTo(this.#offer.text);
    this.#present(null);
  }

  async #copy() {
    const copied = await copy(this.#editor.text);
    this.#status.textContent = copied ? "The code is copied." : "The browser refused. Copy it from the editor.";
  }

  #openPanel() {
    if (!this.#explorer.runs.childElementCount) this.#panel = this.#explorer.panelIndex;
    return this.#panel;
  }

  #present(attempt, { keepGraph = false } = {}) {
    const { top } = this.element.getBoundingClientRect();
    this.#attempt = attempt;
    fill(this.#result, attempt && verdictCard(attempt.judgement));
    if (attempt?.pages.length) this.#showRun(attempt, 1);
    else if (!keepGraph && this.#explorer.runs.childElementCount) {
      fill(this.#explorer.runs);
      this.#explorer.show(this.#original, this.#panel);
    }
    this.#refresh();
    // The new graph has another height. The buttons stay under the pointer all the same.
    if (this.element.matches(":hover")) holdAt(this.element, top);
  }

  #showRun(attempt, side) {
    const { runs } = this.#explorer;
    const hadFocus = runs.contains(document.activeElement);
    const labels = ["Before", ["After ", badge(attempt.judgement.verdict)]];
    const sides = labels.map((label, index) =>
      button(label, () => this.#showRun(attempt, index), { "aria-pressed": String(index === side) }),
    );
    fill(runs, sides);
    if (hadFocus) sides[side].focus();
    if (side) this.#explorer.show({ ...attempt.pages[1], verdict: attempt.judgement.verdict });
    else this.#explorer.show(attempt.pages[0], this.#panel);
  }
}
