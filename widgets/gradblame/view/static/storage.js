// Keeps the learner's work in the browser: typed edits for good, the rest until the tab closes.
/** @import { State } from "./state.js" */
import { ownEdits } from "./state.js";

// One JupyterHub serves many users from one origin, each under a path of their own.
const PREFIX = `gradblame:${location.pathname.match(/^.*?\/user\/[^/]+/)?.[0] ?? ""}:`;

/** @typedef {"localStorage" | "sessionStorage"} StorageName */

/** @type {(store: StorageName, key: string) => any} */
function read(store, key) {
  try {
    return JSON.parse(window[store].getItem(PREFIX + key) ?? "null");
  } catch {
    return null;
  }
}

/**
 * Returns false where the browser refuses, as in a sandboxed frame or with a full store.
 * @type {(store: StorageName, key: string, value: unknown) => boolean}
 */
function write(store, key, value) {
  try {
    window[store].setItem(PREFIX + key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/** The stored work of one widget. A restart renumbers cells, so edits go by the cells' texts. */
export class SavedWork {
  #widgetKey;
  #cellKey;
  /** @type {string[]} */
  #written = [];

  /**
   * @param {string} id
   * @param {py.Offer} offer
   */
  constructor(id, { file, texts }) {
    this.#widgetKey = `widget:${id}`;
    this.#cellKey = editsKey(texts[file]);
  }

  /** @type {(state: State) => Partial<State>} */
  load(state) {
    /** @type {Partial<State>} */
    const history = read("sessionStorage", this.#widgetKey) ?? {};
    const files = new Map(
      Object.entries(history.originals ?? state.originals).map(([file, text]) => [
        text.trimEnd(),
        file,
      ]),
    );
    /** @type {string[]} */
    const stored = read("localStorage", this.#cellKey) ?? [];
    /** @type {(entry: string) => [string, string][]} */
    const pairsOf = (entry) => JSON.parse(entry);
    this.#written = stored.filter((entry) =>
      pairsOf(entry).every(([old]) => files.has(old.trimEnd())),
    );
    const typed = this.#written.map((entry) =>
      Object.fromEntries(pairsOf(entry).map(([old, text]) => [files.get(old.trimEnd()), text])),
    );
    return { ...history, typed };
  }

  /**
   * Returns whether the typed edits are stored. Those of other widgets for the same text stay.
   * @param {State} state
   */
  save(state) {
    const { originals, edit, past, future, placed, limits } = state;
    write("sessionStorage", this.#widgetKey, { originals, edit, past, future, placed, limits });
    const own = ownEdits(state).map((texts) =>
      JSON.stringify(Object.entries(texts).map(([file, text]) => [originals[file], text])),
    );
    if (own.join() === this.#written.join()) return true;
    /** @type {string[]} */
    const stored = read("localStorage", this.#cellKey) ?? [];
    const others = stored.filter((entry) => !this.#written.includes(entry));
    if (!write("localStorage", this.#cellKey, [...new Set([...others, ...own])])) return false;
    this.#written = own;
    return true;
  }
}

/**
 * Lists a cell's text among the learner's edits in the widget that it shows with another text.
 * @type {(other: string, text: string) => boolean}
 */
export function keepAsEdit(other, text) {
  const entries = [
    ...(read("localStorage", editsKey(other)) ?? []),
    JSON.stringify([[other, text]]),
  ];
  return write("localStorage", editsKey(other), [...new Set(entries)]);
}

/** @param {string} text */
const editsKey = (text) => `edits:${text.trimEnd()}`;
