// Edits and runs the notebook's own cells, in JupyterLab and Notebook 7. It works on their models,
// so a cell may be collapsed or off the screen. `set_next_input` would overwrite the next cell run.

/**
 * @typedef {object} CellChange
 * @property {string} file
 * @property {string[]} known the texts that the cell may have now; any other is the learner's work
 * @property {string} text
 * @property {string} [before] the code to which Restore the cell then goes back
 */

/** @typedef {{before: string, after: string}} Fix What Use this has replaced, and with what. */

/** A cell's `Fix` is in its metadata, so it is saved with the notebook and outlives any edit. */
const METADATA = "gradblame_fix";

export class Cells {
  /** @type {any} JupyterLab's `NotebookPanel` */
  #panel;
  /** @type {any} The `CodeCell` that shows the widget. */
  #own;

  /**
   * Finds the notebook among the parents of the widget's view. Other front ends have none.
   * @type {(model: Model, id: string, root: Element) => Promise<Cells | null>}
   */
  static async around(model, id, root) {
    const whole = await model.widget_manager?.get_model?.(id);
    /** @type {any[]} */
    const views = await Promise.all(Object.values(whole?.views ?? {}));
    const view = views.find((one) => one.el.contains(root));
    const cells = new Cells();
    for (let up = view?.luminoWidget ?? view?.pWidget; up && !cells.#panel; up = up.parent) {
      if (up.model?.type === "code") cells.#own = up;
      if (up.sessionContext && up.content?.widgets) cells.#panel = up;
    }
    return cells.#panel ? cells : null;
  }

  /** @returns {string[]} */
  get texts() {
    return this.#panel.content.widgets.map(sourceOf);
  }

  /**
   * Returns the name under which the notebook now shows a cell. It may have run again.
   * @type {(file: string, text: string) => string}
   */
  nameOf(file, text) {
    const count = this.#holding(file, [text])[0]?.model.executionCount;
    return count ? `cell ${count}` : file;
  }

  /**
   * Returns the fixes that Use this once put into these cells, unless they have been undone.
   * @type {(texts: Texts) => Record<string, Fix>}
   */
  fixesIn(texts) {
    const fixes = Object.entries(texts).flatMap(([file, text]) => {
      const fix = this.#holding(file, [text])[0]?.model.getMetadata(METADATA);
      return typeof fix?.before === "string" && fix.before.trim() !== text.trim()
        ? [[file, fix]]
        : [];
    });
    return Object.fromEntries(fixes);
  }

  /** Whether Shift+Enter has just run the widget's cell, and so has scrolled on to the next one. */
  get hasJustRun() {
    const { widgets, activeCellIndex } = this.#panel.content;
    return widgets[activeCellIndex - 1] === this.#own;
  }

  /**
   * Changes every cell or none. Returns why it could not, or "". `files` writes the rest of the
   * edit, once it is known that the cells can take theirs.
   * @type {(changes: CellChange[], files: () => Promise<unknown>) => Promise<string>}
   */
  async replace(changes, files) {
    const targets = [];
    for (const { file, known, text, before } of changes) {
      const [cell, another] = this.#holding(file, [...known, text]);
      if (!cell) return `The text of ${file} has changed since it ran.`;
      if (another) return `Several cells have the text of ${file}.`;
      if (cell.model.getMetadata("editable") === false) return `${file} is read-only.`;
      targets.push({ cell, text: text.trimEnd(), before });
    }
    await files();
    for (const { cell, text, before } of targets) {
      if (sourceOf(cell) !== text) cell.model.sharedModel.setSource(text);
      if (before) cell.model.setMetadata(METADATA, { before, after: text });
      else cell.model.deleteMetadata(METADATA);
    }
    // Shift+Enter then runs the first of them.
    const { content } = this.#panel;
    const first = Math.min(...targets.map(({ cell }) => content.widgets.indexOf(cell)));
    if (targets.length) {
      const full = /** @type {HTMLElement | null} */ (document.querySelector(".gb[popover]"));
      content.activeCellIndex = first;
      // A full window hides the notebook, so the keys must stay in the widget.
      (full ?? content.widgets[first].node).focus({ preventScroll: true });
    }
    return "";
  }

  /**
   * Queues all steps or none, as "Run all" does: an error drops the rest. Returns why it could not.
   * @type {(advice: py.Advice) => Promise<string>}
   */
  async run({ steps, restarts }) {
    const cells = steps.map(({ file, text, is_gone }) =>
      file && !is_gone ? this.#holding(file, [text])[0] : null,
    );
    const lost = steps.find((_, index) => cells[index] === undefined);
    if (lost) return `The text of ${lost.file} has changed since it ran, so nothing was run.`;
    const { sessionContext } = this.#panel;
    if (restarts) await sessionContext.restartKernel();
    const runs = [];
    for (const [index, cell] of cells.entries()) {
      // A cell that is queued again drops its first run, so that one must end first.
      if (cell && cells.indexOf(cell) < index) await Promise.allSettled(runs);
      runs.push(
        cell
          ? cell.constructor.execute(cell, sessionContext).catch(() => {})
          : sessionContext.session.kernel.requestExecute({ code: steps[index].text }).done,
      );
    }
    return "";
  }

  /**
   * Returns the code cells with one of these texts. The one that ran as `file` beats the others.
   * @type {(file: string, texts: string[]) => any[]}
   */
  #holding(file, texts) {
    /** @type {any[]} */
    const cells = this.#panel.content.widgets;
    const holding = cells.filter(
      (cell) =>
        cell.model.type === "code" && texts.some((one) => one.trim() === sourceOf(cell).trim()),
    );
    const best =
      holding.find((cell) => `cell ${cell.model.executionCount}` === file) ??
      holding.find((cell) => cell === this.#own);
    return best ? [best] : holding;
  }
}

/** @type {(cell: any) => string} */
const sourceOf = (cell) => cell.model.sharedModel.getSource();
