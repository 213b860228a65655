// The user's code, with the lines of the fault marked. Stretches far from them are collapsed.
import { button, clamp, fill, h, keys, prose } from "./dom.js";
import { between, coloured, tokenLines } from "./highlight.js";

const CONTEXT = 2;
const SHORT_FILE = 18;
const SHORTEST_GAP = 3;
export const ROLE_SIGNS = { saved: "●", blame: "✕", needed: "◆", related: "○" };

export class SourcePane {
  #files = [];
  #labels = [];
  #linked = new Set();
  #marked = null;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    this.element = h("div.gb-source", {
      tabindex: 0,
      role: "group",
      "aria-label": "Source. Arrow keys move between the lines that are in the graph.",
      onkeydown: keys({ ArrowDown: () => this.#move(1), ArrowUp: () => this.#move(-1) }),
    });
  }

  // `lines` are the [file, line] pairs that some box stands for.
  show(sources, labels, lines) {
    const labelled = labels.map(({ site }) => [site.file, site.line]);
    const names = new Set([...labelled, ...lines].map(([file]) => file));
    const near = labels.length > 1 ? labelled : [...labelled, ...lines];
    this.#labels = labels;
    this.#marked = null;
    this.#files = [...names].flatMap((name) => {
      const source = sources.find(({ file }) => file === name);
      if (!source) return [];
      const tokens = tokenLines(source.text.trimEnd());
      const file = { name, tokens, shown: new Set() };
      if (tokens.length <= SHORT_FILE && labelled.some(([one]) => one === name)) {
        tokens.forEach((_, index) => file.shown.add(index + 1));
      }
      for (const [one, line] of near) if (one === name) showAround(file, line);
      return [file];
    });
    this.link(lines);
    const first = labels.find(({ role }) => role === "blame") ?? labels[0];
    requestAnimationFrame(() => this.#scrollTo(this.#row(first?.site)));
  }

  link(lines) {
    this.#linked = new Set(lines.map(([file, line]) => `${file}:${line}`));
    this.#render();
  }

  mark(site) {
    const file = site && this.#files.find(({ name }) => name === site.file);
    this.#marked = site;
    if (file && !file.shown.has(site.line)) showAround(file, site.line);
    this.#render();
    this.#scrollTo(this.#row(site));
  }

  #render() {
    const top = this.element.scrollTop;
    const files = this.#files.map((file) => [h("div.gb-file", {}, file.name), this.#rows(file)]);
    const unknown = this.#labels.map(({ site, text }) => h("p", {}, `${site.file}:${site.line} `, prose(text)));
    fill(this.element, files.length ? files : [h("p", {}, "The source is not known."), unknown]);
    this.element.scrollTop = top;
  }

  #rows(file) {
    const rows = [];
    for (let line = 1; line <= file.tokens.length; line++) {
      let end = line;
      while (end <= file.tokens.length && !file.shown.has(end)) end++;
      if (end - line < SHORTEST_GAP) {
        rows.push(this.#line(file, line));
      } else {
        rows.push(this.#gap(file, line, end));
        line = end - 1;
      }
    }
    return rows;
  }

  #gap(file, start, end) {
    const open = () => {
      for (let line = start; line < end; line++) file.shown.add(line);
      this.#render();
      this.element.focus({ preventScroll: true });
    };
    return button(`⋯ show lines ${start}–${end - 1}`, open, { class: "gb-gap" });
  }

  #line(file, line) {
    const here = (site) => site?.file === file.name && site.line === line;
    const labels = this.#labels.filter(({ site }) => here(site));
    const main = labels.find(({ role }) => role === "blame") ?? labels[0];
    const linked = this.#linked.has(`${file.name}:${line}`);
    const pieces = file.tokens[line - 1];
    const indent = (pieces[0]?.[0] ?? "").match(/^ */)[0].length + 2;
    const code = h("span.gb-text", {}, underlined(pieces, here(this.#marked) ? this.#marked : main?.site));
    code.style.setProperty("--indent", `${indent}ch`);
    return h(
      "div.gb-source-line",
      {
        "data-file": file.name,
        "data-line": line,
        "data-role": main?.role,
        "data-linked": linked && "",
        "aria-current": here(this.#marked) && "true",
        onclick: () => linked && this.#onPick(file.name, line),
      },
      h("span.gb-line-number", {}, String(line)),
      code,
      labels.map(({ role, text, site }) =>
        h(
          "span.gb-annotation",
          { "data-role": role },
          h("span", { "aria-hidden": "true" }, `${ROLE_SIGNS[role]} `),
          prose(text),
          site.inside && role === "blame" && [", in ", prose(site.inside)],
        ),
      ),
    );
  }

  #row(site) {
    return [...this.element.querySelectorAll(".gb-source-line")].find(
      ({ dataset }) => dataset.file === site?.file && Number(dataset.line) === site.line,
    );
  }

  // Not scrollIntoView, which would scroll the notebook too.
  #scrollTo(row) {
    if (!row) return;
    const { scrollTop, clientHeight } = this.element;
    const lowest = row.offsetTop + row.offsetHeight - clientHeight + 40;
    this.element.scrollTop = clamp(scrollTop, lowest, row.offsetTop - 30);
  }

  #move(by) {
    const rows = [...this.element.querySelectorAll("[data-linked]")];
    const next = rows[clamp(rows.indexOf(this.#row(this.#marked)) + by, 0, rows.length - 1)];
    next?.click();
  }
}

function showAround(file, line) {
  for (let near = line - CONTEXT; near <= line + CONTEXT; near++) file.shown.add(near);
}

// A long line wraps after a bracket or before a dot, and not in the middle of a name.
function wrappable(pieces) {
  const breaks = /(?<=\()(?!\))|(?<=\))(?=\.)/;
  const loosen = (text) => text.split(breaks).map((part, index) => [index > 0 && h("wbr"), part]);
  return coloured(pieces).map((piece) => (typeof piece === "string" ? loosen(piece) : piece));
}

function underlined(pieces, site) {
  if (site?.column == null) return wrappable(pieces);
  const end = (site.end_line ?? site.line) === site.line ? (site.end_column ?? Infinity) : Infinity;
  return [
    wrappable(between(pieces, 0, site.column)),
    h("span.gb-span", {}, wrappable(between(pieces, site.column, end))),
    wrappable(between(pieces, end)),
  ];
}
