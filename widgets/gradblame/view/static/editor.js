// A textarea over a coloured copy of its text. Typing, undo and screen readers stay the browser's.
import { fill, h } from "./dom.js";
import { coloured, tokenLines } from "./highlight.js";

const INDENT = "    ";

export class Editor {
  #colours = h("div.gb-editor-colours", { "aria-hidden": "true" });
  #area;
  #tabLeaves = false;

  constructor({ label, onInput, onSubmit }) {
    this.#area = h("textarea", {
      "aria-label": `${label}. Ctrl+Enter applies. Escape, then Tab, leaves the editor.`,
      spellcheck: "false",
      autocapitalize: "off",
      oninput: () => (this.#paint(), onInput()),
      onkeydown: (event) => this.#key(event, onSubmit),
    });
    this.element = h("div.gb-editor", {}, h("div", {}, this.#colours, this.#area));
  }

  get text() {
    return this.#area.value;
  }

  set text(text) {
    this.#area.value = text;
    this.#paint();
  }

  focus() {
    this.#area.focus({ preventScroll: true });
  }

  #paint() {
    fill(this.#colours, tokenLines(this.text).map((pieces) => h("div", {}, coloured(pieces))));
  }

  #key(event, onSubmit) {
    const leaves = this.#tabLeaves;
    this.#tabLeaves = event.key === "Escape" || (leaves && event.key === "Shift");
    if (event.isComposing) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey || event.shiftKey)) onSubmit();
    else if (event.key === "Enter") this.#insert(`\n${this.#nextIndent()}`);
    else if (event.key === "Tab" && !leaves && !event.shiftKey) this.#insert(INDENT);
    else if (event.key !== "Escape") return;
    event.preventDefault();
    event.stopPropagation();
  }

  #nextIndent() {
    const line = this.text.slice(0, this.#area.selectionStart).split("\n").at(-1);
    return line.match(/^\s*/)[0] + (line.trimEnd().endsWith(":") ? INDENT : "");
  }

  // execCommand is the only way to insert that the browser's own undo remembers.
  #insert(text) {
    document.execCommand("insertText", false, text);
  }
}
