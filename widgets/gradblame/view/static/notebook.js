// Takes the edit on show out of the widget: Use this, Run the steps, Restore the cell, and Copy.
/** @import { Kernel } from "./kernel.js" */
/** @import { Store } from "./store.js" */
import { Cells } from "./cells.js";
import { bringIntoView } from "./dom.js";
import { messageOf, WAITING } from "./kernel.js";
import { copy } from "./share.js";
import { isCell, isEmpty, same } from "./state.js";
import { keepAsEdit } from "./storage.js";

/** The notebook has done its own scrolling by then. */
const SETTLED_MS = 300;
const LIST = new Intl.ListFormat("en");
const NO_CELLS = "This front end does not let a widget edit cells.";
const FROM_THE_TOP =
  "The kernel has stopped or restarted, so run the notebook from its first cell.";

export class NotebookLink {
  #store;
  #kernel;
  #root;
  #offer;
  /** @type {Cells | null} */
  #cells = null;
  /** @type {Record<string, import("./cells.js").Fix>} Those that the cells held when they ran. */
  #fixes = {};

  /**
   * @param {Store} store
   * @param {Kernel} kernel
   * @param {HTMLElement} root
   * @param {py.Offer} offer
   */
  constructor(store, kernel, root, offer) {
    this.#store = store;
    this.#kernel = kernel;
    this.#root = root;
    this.#offer = offer;
    // The view has its parents only once it is in the page.
    new ResizeObserver(async (_, observer) => {
      if (!(await this.#link())) return;
      observer.disconnect();
      this.#fixes = this.#cells?.fixesIn(offer.texts) ?? {};
      if (this.#cells?.hasJustRun) showHeadline(root);
      store.update({});
    }).observe(root);
  }

  /** The cells' texts from before their fixes. */
  get #faulty() {
    return Object.fromEntries(Object.entries(this.#fixes).map(([file, one]) => [file, one.before]));
  }

  get canRestore() {
    return !isEmpty(this.#store.state.placed) || !isEmpty(this.#faulty);
  }

  /** The steps that go with what is on show, where this front end can run them. */
  get steps() {
    const { edit, placed, advice, hasRunSteps, isKernelGone } = this.#store.state;
    const steps = isEmpty(edit) && isEmpty(placed) && !hasRunSteps ? this.#offer.remedy : advice;
    return (this.#cells && !isKernelGone && steps) || null;
  }

  async use() {
    const { edit, placed } = this.#store.state;
    const { cells, files, replaced } = /** @type {py.TriedEdit} */ (this.#store.screen.trial);
    this.#store.update({
      originals: { ...this.#store.state.originals, ...replaced },
      advice: null,
    });
    const inFiles = Object.fromEntries(files.map((file) => [file, edit[file]]));
    const { originals, page } = this.#store.state;
    const faulty = { ...originals, ...(!page.panels[0].has_finding && this.#faulty) };
    const before = Object.fromEntries(Object.keys(cells).map((file) => [file, faulty[file]]));
    const done = await this.#place({ ...this.#undoing(placed), ...cells }, edit, inFiles, before);
    if (done === null) return;
    if (!done) this.#store.update({ placed: { ...cells, ...inFiles } });
    const shown = Object.keys(cells).map((file) => this.#cells?.nameOf(file, cells[file]) ?? file);
    const first = done || `The edit is now in ${LIST.format([...shown, ...files])}.`;
    /** @type {(then: string, advice?: py.Advice) => unknown} */
    const say = (then, advice) =>
      same(edit, this.#store.state.edit) &&
      this.#store.update({ message: `${first} ${then}`, advice: (!done && advice) || null });
    say("");
    await this.#kernel
      .ask("advice", { edit, notebook: this.#cells?.texts ?? null }, (late) =>
        say(late ? WAITING : ""),
      )
      .then((advice) => say(advice.text, advice))
      .catch((error) => say(this.#store.state.isKernelGone ? FROM_THE_TOP : messageOf(error)));
  }

  /** Runs the steps. Those after an edit are asked for again, since cells may have run meanwhile. */
  async run() {
    const { edit, advice } = this.#store.state;
    const shown = /** @type {py.Advice} */ (this.steps);
    const now = isEmpty(edit)
      ? shown
      : await this.#kernel
          .ask("advice", { edit, notebook: this.#cells?.texts ?? null })
          .catch(() => shown);
    if (advice && now.text !== shown.text) {
      const message = `The notebook has changed, and so have the steps. ${now.text}`;
      return this.#store.update({ advice: now, message });
    }
    const obstacle = await this.#cells?.run(now);
    const message = obstacle || "The steps were started. Each cell shows its own output.";
    this.#store.update({ message, ...(!obstacle && { advice: null, hasRunSteps: true }) });
  }

  async restore() {
    const { placed, originals } = this.#store.state;
    const files = Object.fromEntries(Object.entries(placed).filter(([file]) => !isCell(file)));
    const texts = isEmpty(placed) ? this.#faulty : this.#undoing(placed);
    // What the learner has added to a fix since must not be lost with it.
    const reworked = Object.entries(isEmpty(placed) ? this.#fixes : {}).filter(
      ([file, { after }]) => after.trim() !== originals[file].trim(),
    );
    const kept = reworked.map(([file, { before }]) => keepAsEdit(before, originals[file]));
    const done = await this.#place(texts, {}, files, isEmpty(placed) ? {} : this.#faulty);
    if (done) this.#store.update({ message: done });
    if (done !== "") return;
    const names = namesOf({ ...texts, ...files });
    const where = kept.every(Boolean) ? 'is then listed as "Your edit"' : "is still shown above";
    const yours = kept.length ? ` Your version ${where}.` : "";
    const message = `The code from before the fix is back in ${names}. Run it again.${yours}`;
    if (isEmpty(placed)) this.#fixes = {};
    this.#store.update({ placed: {}, advice: null, message });
  }

  async copy() {
    const { edit, originals } = this.#store.state;
    const { file } = this.#offer;
    const copied = await copy(joined(isEmpty(edit) ? { [file]: originals[file] } : edit));
    this.#store.update({
      message: copied ? "The code is copied." : "The browser refused. Copy the code by hand.",
    });
  }

  async #link() {
    const { model } = this.#kernel;
    this.#cells ??= await Cells.around(model, this.#store.state.id, this.#root).catch(() => null);
    return this.#cells;
  }

  /** @type {(placed: Texts) => Texts} */
  #undoing(placed) {
    const files = Object.keys(placed).filter(isCell);
    return Object.fromEntries(files.map((file) => [file, this.#store.state.originals[file]]));
  }

  /**
   * Puts texts into their cells, and has the kernel patch the files of `edit`. Returns "" if that is
   * done, what to do by hand if the cells cannot take them, and null if a file cannot.
   * @type {(texts: Texts, edit: Texts, files: Texts, before: Texts) => Promise<string | null>}
   */
  async #place(texts, edit, files, before) {
    const { originals, placed } = this.#store.state;
    const changes = Object.entries(texts).map(([file, text]) => {
      const known = [originals[file], placed[file], this.#faulty[file]].filter(Boolean);
      return { file, known, text, before: before[file] };
    });
    const hasFiles = !Object.keys({ ...placed, ...files }).every(isCell);
    /** @param {boolean} late */
    const onDelay = (late) => this.#store.update({ message: late ? WAITING : "" });
    const write = async () => hasFiles && this.#kernel.ask("write", { edit }, onDelay);
    try {
      const cells = await this.#link();
      const obstacle = cells ? await cells.replace(changes, write) : changes.length ? NO_CELLS : "";
      if (obstacle || !cells) await write();
      // A cell above may have grown, and has its new height only after the editor's next frame.
      requestAnimationFrame(() => requestAnimationFrame(() => bringIntoView(this.#root)));
      if (!obstacle) return "";
      const how = (await copy(joined(texts)))
        ? "The new text is copied: paste it"
        : "Copy the code by hand, and paste it";
      const written = isEmpty(files) ? "" : ` Its part in ${namesOf(files)} is written.`;
      return `${obstacle} ${how} over ${namesOf(texts)}.${written}`;
    } catch (error) {
      this.#store.update({ message: messageOf(error) });
      return null;
    }
  }
}

/**
 * Scrolls back up if the top of the frame has left the window and the rest has not.
 * @param {Element} root
 */
function showHeadline(root) {
  setTimeout(() => {
    const { top, bottom } = root.getBoundingClientRect();
    if (bottom > 0 && top < innerHeight / 2) bringIntoView(root);
  }, SETTLED_MS);
}

/** @param {Texts} texts */
const namesOf = (texts) => LIST.format(Object.keys(texts));

/** @param {Texts} texts */
function joined(texts) {
  const entries = Object.entries(texts);
  return entries.length === 1
    ? entries[0][1]
    : entries.map(([file, text]) => `# ${file}\n${text}`).join("\n\n");
}
