// The box under the code: the verdict on the text on show, or else what is known about that text.
/** @import { Job, Screen, State } from "./state.js" */
/** @import { Workbench } from "./workbench.js" */
import { badge, button, changeDetector, fill, h, prose, showIf } from "./dom.js";
import { WAITING } from "./kernel.js";
import { isCell, same } from "./state.js";

const SAVED =
  "This browser keeps your edits, even when the kernel restarts. The notebook's cell has not changed.";
const UNSAVED =
  "This browser cannot keep your edits: a reload or a restart loses them. Copy what you need.";
const GRANTS = {
  time: "Allow more time…",
  memory: "Allow more memory…",
  whole: "Compare to the end…",
  commands: "Allow commands…",
  network: "Allow the network…",
  effects: "Allow effects…",
};

export class VerdictBox {
  #bench;
  #prompt;
  #changed = changeDetector();
  #body = h("div.gb-verdict-body", {
    tabindex: 0,
    role: "group",
    "aria-label": "Verdict",
    "aria-live": "polite",
  });
  #progress = h("progress", { "aria-label": "Progress" });
  #status = h("p.gb-status", { role: "status", tabindex: -1 });
  #running = h("p.gb-running");
  #cancel = button("Cancel", () => this.#bench?.trials.cancel());
  /** @type {py.VerdictCard["needs"]} */
  #needs = "";
  #limits = button("", () => this.#bench?.showLimits(this.#needs), { class: "gb-primary" });
  #restore = button("Restore the cell", () => this.#bench?.notebook.restore(), {
    title: "Put the code from before the fix back into the notebook",
  });
  #use = button("Use this", () => this.#bench?.notebook.use(), {
    class: "gb-use",
    title: "Put this edit into the notebook",
  });
  #run = button("Run the steps", () => this.#bench?.notebook.run(), { class: "gb-primary" });
  #buttons = h(
    "div.gb-actions",
    {},
    this.#cancel,
    this.#limits,
    this.#restore,
    this.#use,
    this.#run,
  );
  #foot = h("div.gb-verdict-foot", {}, h("div", {}, this.#status, this.#running), this.#buttons);
  element = h("div.gb-verdict-box", {}, this.#progress, this.#body, this.#foot);

  /**
   * @param {Workbench | null} bench
   * @param {py.Offer | py.SavedPage | null} offer
   */
  constructor(bench, offer) {
    const find =
      offer && "findable" in offer && offer.findable ? "Press Find fixes. Or edit" : "Edit";
    const typing = bench ? `${find} the code above and press Apply.` : "";
    this.#prompt = offer?.edits.length ? "Click an edit above to see its verdict." : typing;
    this.#bench = bench;
  }

  /** @type {(state: State, screen: Screen) => void} */
  draw({ job, search, message, edit, placed }, screen) {
    const card = screen.isOnTrial ? undefined : screen.trial?.card;
    const status = job ? progressText(job, search, screen.isOnTrial) : message;
    const steps = !job && this.#bench?.notebook.steps;
    showIf(this.#run, steps);
    this.#run.title = steps ? steps.text : "";
    if (this.#status.dataset.text !== status) fill(this.#status, prose(status));
    this.#status.dataset.text = status;
    this.#running.textContent = (!job?.unheard && job?.running) || "";
    this.#progress.hidden = !job;
    if (job && !job.edit && search?.planned)
      Object.assign(this.#progress, { max: search.planned, value: search.tried });
    else this.#progress.removeAttribute("value");
    showIf(this.#cancel, job);
    const needs = (!job && (screen.isEdited ? card?.needs : search?.needs)) || "";
    showIf(this.#limits, this.#bench && needs);
    this.#needs = needs;
    this.#limits.textContent = needs && GRANTS[needs];
    showIf(this.#use, this.#bench && card?.recommended);
    const { cells = {}, files = [] } = screen.trial ?? {};
    const inFiles = Object.fromEntries(files.map((file) => [file, edit[file]]));
    this.#use.classList.toggle("gb-primary", !same({ ...cells, ...inFiles }, placed));
    this.#use.textContent = files.length ? `Write to ${files.join(", ")}` : "Use this";
    showIf(this.#restore, this.#bench?.notebook.canRestore && !job);
    this.#restore.textContent = `Restore the ${Object.keys(placed).every(isCell) ? "cell" : "file"}`;
    this.element.dataset.word = card?.objection ? "objected" : (card?.verdict ?? "unchecked");
    const waiting = screen.isOnTrial;
    if (
      !this.#changed(
        JSON.stringify(card),
        card || screen.isEdited ? null : screen.panel,
        screen.isEdited,
        !card && waiting,
        this.#bench?.isSaved,
      )
    )
      return;
    fill(
      this.#body,
      card ? verdictOf(card) : screen.isEdited ? this.#unjudged(waiting) : this.#notes(screen),
    );
    this.#body.scrollTop = 0;
  }

  /** @param {boolean} waiting */
  #unjudged(waiting) {
    if (!this.#bench) return h("p", {}, "This edit was not run. The graph is the original code's.");
    const next = waiting ? "" : " Press Apply (Ctrl+Enter) to run it.";
    return [
      h("p", {}, h("b", {}, "No verdict yet."), next),
      h("p.gb-hint", {}, this.#bench.isSaved ? SAVED : UNSAVED),
    ];
  }

  /** @param {Screen} screen */
  #notes({ panel, page }) {
    return [
      this.#prompt && panel.has_finding && h("p", {}, h("b", {}, this.#prompt)),
      this.#bench?.notice && h("p", {}, h("b", {}, prose(this.#bench.notice))),
      [...panel.notes, ...page.notes].map((note) => h("p", {}, prose(note))),
    ];
  }
}

/** @param {py.VerdictCard} card */
function verdictOf({ verdict, reason, objection, error, notes }) {
  const more = [
    error && h("pre.gb-error", {}, error),
    notes.map((note) => h("p", {}, prose(note))),
  ];
  return h(
    "div.gb-verdict",
    { "data-verdict": verdict },
    h("p.gb-reason", {}, badge(verdict), " ", prose(reason)),
    objection && h("p", {}, h("b", {}, "Not recommended. "), prose(objection)),
    (error || notes.length) && h("details.gb-hint", {}, h("summary", {}, "About this trial"), more),
  );
}

/** @type {(job: Job, search: py.FixSearch | null, isOnShow: boolean) => string} */
function progressText(job, search, isOnShow) {
  if (job.unheard) return WAITING;
  if (job.edit) return isOnShow ? "Trying this edit…" : "Still trying the edit from before…";
  return search?.progress ?? "Looking for fixes…";
}
