// One file's lines, with the fault's labels and the edit's changes between them.
//
// While the learner types, it shows the text's own lines and nothing else, so that the textarea
// over them matches.
/** @import { LinePair } from "./diff.js" */
/** @import { Editing } from "./editor.js" */
/** @import { Piece } from "./highlight.js" */
import { pairLines } from "./diff.js";
import { all, button, fill, h, prose } from "./dom.js";
import { editorFor, linesToCaret } from "./editor.js";
import { outlined, tokenLines } from "./highlight.js";

const CONTEXT = 2;
const SHORT_FILE = 30;
const SHORTEST_GAP = 4;
const ROLE_SIGNS = { saved: "●", blame: "✕", needed: "◆", related: "○" };

/**
 * @typedef {object} FileContent
 * @property {string} original
 * @property {string} text
 * @property {"old" | "now"} side whose line numbers the graph uses: the original's or the edit's
 * @property {"old" | "now"} numbering whose line numbers are written
 * @property {py.Label[]} labels
 * @property {Set<number>} linked the lines that some box stands for
 * @property {py.Site | null} marked
 */

export class Listing {
  #file;
  #area;
  #onPick;
  #rows = h("div");
  /** @type {FileContent} */
  #content = {
    original: "",
    text: "",
    side: "old",
    numbering: "old",
    labels: [],
    linked: new Set(),
    marked: null,
  };
  /** @type {LinePair[]} */
  #pairs = [];
  #expanded = false;
  #editing = false;

  /**
   * @param {string} file
   * @param {(line: number) => void} onPick
   * @param {Editing} [editing] absent for a file that cannot be edited
   */
  constructor(file, onPick, editing) {
    this.#file = file;
    this.#onPick = onPick;
    this.#area = editing && editorFor(file, editing);
    this.#area?.addEventListener("focus", () => this.#setEditing(true));
    this.#area?.addEventListener("blur", () => document.hasFocus() && this.#setEditing(false));
    const lines = h(
      "div.gb-lines",
      { onclick: (event) => this.#click(/** @type {Element} */ (event.target)) },
      this.#rows,
      this.#area,
    );
    const heading = h(
      "div.gb-file",
      {},
      h("b", {}, file),
      editing && h("span", {}, "click the code to edit it"),
    );
    this.element = h("div.gb-listing", { "data-editable": Boolean(editing) && "" }, heading, lines);
  }

  /** @param {FileContent} content */
  draw(content) {
    this.#content = content;
    this.#pairs = pairLines(content.original, content.text);
    if (this.#area && this.#area.value !== content.text) this.#area.value = content.text;
    this.#render();
  }

  #render() {
    const { original, text } = this.#content;
    const now = tokenLines(text);
    const tokens = { now, old: original === text ? now : tokenLines(original) };
    /** @param {LinePair} pair */
    const piecesOf = (pair) =>
      pair.now ? tokens.now[pair.now - 1] : tokens.old[(pair.old ?? 0) - 1];
    const pairs = this.#pairs.filter((pair, index, { length }) =>
      this.#editing ? pair.now : piecesOf(pair).length || (pair.now && index < length - 1),
    );
    const shown = this.#shown(pairs);
    const rows = [];
    for (let at = 0; at < pairs.length; at++) {
      let end = at;
      while (end < pairs.length && !shown(end)) end++;
      if (end - at < SHORTEST_GAP) rows.push(this.#row(pairs[at], piecesOf(pairs[at])));
      else {
        rows.push(
          button(`⋯ show ${end - at} more lines`, () => this.#expand(), { class: "gb-gap" }),
        );
        at = end - 1;
      }
    }
    fill(this.#rows, rows);
  }

  /**
   * Returns a test of whether a row is shown. In a long file only those near the fault are.
   * @type {(pairs: LinePair[]) => (index: number) => boolean}
   */
  #shown(pairs) {
    if (this.#editing || this.#expanded || pairs.length <= SHORT_FILE) return () => true;
    const { side, labels, linked, marked } = this.#content;
    const lines = new Set([
      ...(labels.length > 1 ? [] : linked),
      ...labels.map(({ site }) => site.line),
      marked?.line,
    ]);
    const matters = pairs.map((pair) => !pair.old || !pair.now || lines.has(pair[side]));
    return (index) =>
      matters.slice(Math.max(index - CONTEXT, 0), index + CONTEXT + 1).includes(true);
  }

  #expand() {
    this.#expanded = true;
    this.element.parentElement?.focus({ preventScroll: true });
    this.#render();
  }

  /** @type {(pair: LinePair, pieces: Piece[]) => HTMLElement} */
  #row(pair, pieces) {
    const { side, numbering, linked, marked } = this.#content;
    const line = pair[side];
    const labels = this.#content.labels.filter(({ site }) => site.line === line);
    const main = labels.find(({ role }) => role === "blame") ?? labels[0];
    const current = marked && marked.line === line ? marked : null;
    const change = (!pair.old && "added") || (!pair.now && "removed");
    const number = pair[this.#editing ? "now" : numbering];
    return h(
      "div.gb-source-line",
      {
        "data-file": this.#file,
        "data-line": line,
        "data-now": pair.now,
        "data-role": main?.role,
        "data-change": change,
        "data-linked": linked.has(line ?? 0) && "",
        "aria-current": current && "true",
      },
      h(
        "span.gb-line-number",
        {},
        `${number ?? ""}${change ? { added: "+", removed: "−" }[change] : " "}`,
      ),
      h("span.gb-text", {}, outlined(pieces, current ?? main?.site)),
      !this.#editing && labels.map(annotation),
    );
  }

  /**
   * Marks the clicked line's boxes, and puts the caret where the click was.
   * @param {Element} target
   */
  #click(target) {
    const area = this.#area;
    const row = target === area ? this.#caretRow() : target.closest(".gb-source-line");
    const selection = getSelection();
    if (area && selection && target.closest(".gb-text")) {
      const start = this.#offsetOf(selection.anchorNode, selection.anchorOffset);
      const end = this.#offsetOf(selection.focusNode, selection.focusOffset) ?? start;
      if (end !== null) {
        area.setSelectionRange(Math.min(start ?? end, end), Math.max(start ?? end, end));
        area.focus({ preventScroll: true });
      }
    }
    if (row?.hasAttribute("data-linked")) this.#onPick(Number(row.getAttribute("data-line")));
  }

  /**
   * Returns the place in the text that a place in the rows stands for, if any.
   * @type {(node: Node | null, offset: number) => number | null}
   */
  #offsetOf(node, offset) {
    const code = (node instanceof Element ? node : node?.parentElement)?.closest(".gb-text");
    const line = Number(code?.parentElement?.dataset.now);
    if (!node || !code || !line || !this.#rows.contains(code)) return null;
    const before = new Range();
    before.setStart(code, 0);
    before.setEnd(node, offset);
    const above = this.#content.text.split("\n").slice(0, line - 1);
    return above.reduce((sum, { length }) => sum + length + 1, before.toString().length);
  }

  #caretRow() {
    return this.#area && all(this.#rows, `[data-now="${linesToCaret(this.#area).length}"]`).at(0);
  }

  /**
   * Switches between reading and typing. The caret's line stays where it is on the screen.
   * @param {boolean} editing
   */
  #setEditing(editing) {
    const top = () => this.#caretRow()?.getBoundingClientRect().top;
    const before = top();
    this.#editing = editing;
    this.element.toggleAttribute("data-editing", editing);
    this.#render();
    const after = top();
    if (before && after) this.element.parentElement?.scrollBy(0, after - before);
  }
}

/** @param {py.Label} label */
function annotation({ role, text, site }) {
  return h(
    "span.gb-annotation",
    { "data-role": role },
    h("span", { "aria-hidden": "true" }, `${ROLE_SIGNS[role]} `),
    prose(text),
    site.inside && role === "blame" && [", in ", prose(site.inside)],
  );
}
