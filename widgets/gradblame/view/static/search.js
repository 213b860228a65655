// Finds a node by its tensor's name, its module or its op, folded away or not.
import { button, fill, h, keys } from "./dom.js";

const MOST_HITS = 8;

export class Search {
  #names = [];
  #onFound;
  #hits = h("div.gb-hits", { role: "group", "aria-label": "Search results", hidden: "" });

  constructor(onFound) {
    this.#onFound = onFound;
    this.input = h("input", {
      type: "search",
      placeholder: "Search by name",
      "aria-label": "Search the graph by name",
      oninput: () => this.#list(),
      onkeydown: keys({ Enter: () => this.#hits.querySelector("button")?.click() }),
    });
    const move = (by) => {
      const stops = [this.input, ...this.#hits.querySelectorAll("button")];
      stops[stops.indexOf(document.activeElement) + by]?.focus();
    };
    const onkeydown = keys({
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      Escape: () => (this.input.focus(), this.#clear()),
    });
    this.element = h("div.gb-search", { onkeydown }, this.input, this.#hits);
  }

  show(names) {
    this.#names = names;
    this.#clear();
  }

  #clear() {
    this.input.value = "";
    this.#list();
  }

  #list() {
    const query = this.input.value.trim().toLowerCase();
    const place = ([name]) => name.toLowerCase().indexOf(query);
    const hits = query ? this.#names.filter((entry) => place(entry) >= 0) : [];
    hits.sort((one, other) => place(one) - place(other));
    const more = hits.length - MOST_HITS;
    this.#hits.hidden = !query;
    fill(
      this.#hits,
      hits.slice(0, MOST_HITS).map(([name, node]) =>
        button(name, () => (this.#clear(), this.#onFound(node))),
      ),
      more > 0 && h("p", {}, `and ${more.toLocaleString("en")} more`),
      !hits.length && h("p", { role: "status" }, "Nothing in this graph has that name."),
    );
  }
}
