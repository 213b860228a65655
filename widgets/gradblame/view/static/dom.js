// Builds elements. Strings always become text nodes, so a name can never turn into markup.

/**
 * @template {string} Tag
 * @param {Tag} tag a tag's name and its classes, as in "div.gb-code"
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      element.addEventListener(key.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(key, String(value));
  }
  fill(element, ...children);
  return /** @type {ElementOf<Tag>} */ (element);
}

/** @type {(element: Element, ...children: Child[]) => void} */
export function fill(element, ...children) {
  element.replaceChildren(.../** @type {any[]} */ (children).flat(Infinity).filter(Boolean));
}

/** @type {(parent: Element, selector: string) => HTMLElement[]} */
export function all(parent, selector) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);
}

/**
 * Makes a button. One that is `aria-disabled` ignores clicks, and can still hold the focus.
 * @type {(label: Child, action: () => unknown, attributes?: Attributes) => HTMLButtonElement}
 */
export function button(label, action, attributes = {}) {
  const onclick = () => element.getAttribute("aria-disabled") === "true" || action();
  /** @type {HTMLButtonElement} */
  const element = h("button", { type: "button", onclick, ...attributes }, label);
  return element;
}

/** @type {(element: Element, name: string, value: boolean) => void} */
export function aria(element, name, value) {
  element.setAttribute(`aria-${name}`, String(value));
}

/**
 * Hides or shows a control. A hidden one passes the focus on, so that keys stay in the widget.
 * @type {(element: HTMLElement, visible: unknown) => void}
 */
export function showIf(element, visible) {
  if (!visible && element.contains(document.activeElement)) {
    /** @type {HTMLElement | null} */ (element.closest(".gb"))?.focus({ preventScroll: true });
  }
  element.hidden = !visible;
}

/**
 * Renders a sentence from Python, which has its code in backticks.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @type {Record<string, string>} */
const SIGNS = {
  verified: "✓",
  healthy: "✓",
  changed: "≠",
  masked: "!",
  warning: "!",
  unchecked: "?",
};

/** @param {string} word a verdict, a kind of fault, "warning" or "healthy" */
export function sign(word) {
  return h("span.gb-sign", { "data-word": word, "aria-hidden": "true" }, SIGNS[word] ?? "✕");
}

/** @param {string} word */
export function badge(word) {
  return h("span.gb-badge", { "data-word": word }, sign(word), word);
}

/**
 * `markup` must come from svg.py, which escapes all text.
 * @type {(markup: string, width: string, height: string) => SVGSVGElement}
 */
export function svgOf(markup, width, height) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  svg.innerHTML = markup;
  return svg;
}

/**
 * Makes a keydown listener from a table of keys.
 * @param {Record<string, (event: KeyboardEvent) => unknown>} table
 */
export function keys(table) {
  return (/** @type {KeyboardEvent} */ event) => {
    const action = table[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  };
}

/** Makes a test of whether its arguments differ from those of its last call. */
export function changeDetector() {
  /** @type {unknown[] | undefined} */
  let last;
  return (/** @type {unknown[]} */ ...values) => {
    const changed = values.some((value, index) => !last || value !== last[index]);
    last = values;
    return changed;
  };
}

/**
 * Scrolls a pane as little as it takes to show its children from `first` to `last`.
 * `scrollIntoView` would scroll the notebook too.
 * @type {(pane: Element, first: Element, last?: Element, margin?: number) => void}
 */
export function scrollWithin(pane, first, last = first, margin = 4) {
  const { top, bottom } = pane.getBoundingClientRect();
  const least = last.getBoundingClientRect().bottom - bottom + margin;
  pane.scrollTop += clamp(0, least, first.getBoundingClientRect().top - top - margin);
}

/**
 * Scrolls the page to the headline, the edits and the verdict. A narrow frame goes on below them.
 * @param {Element} root
 */
export function bringIntoView(root) {
  for (const part of all(root, ".gb-header, .gb-side")) part.scrollIntoView({ block: "nearest" });
}

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
