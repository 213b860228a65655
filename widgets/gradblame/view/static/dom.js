// Builds elements. Strings always become text nodes, so a name can never turn into markup.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

// Sentences from Python have their code in backticks.
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

export function badge(word) {
  const signs = { verified: "✓", healthy: "✓", changed: "≠", masked: "!", unchecked: "?" };
  const sign = h("span", { "aria-hidden": "true" }, `${signs[word] ?? "✕"} `);
  return h("span.gb-badge", { "data-word": word }, sign, word);
}

// `markup` must come from svg.py, which escapes all text.
export function svgOf(markup, width, height) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  svg.innerHTML = markup;
  return svg;
}

// A keydown listener from a table of keys.
export function keys(table) {
  return (event) => {
    const action = table[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  };
}

// Scrolls the page so that the element is back at `top`.
export function holdAt(element, top) {
  let pane = element.parentElement;
  const scrolls = () => pane.scrollHeight > pane.clientHeight && /auto|scroll/.test(getComputedStyle(pane).overflowY);
  while (pane && !scrolls()) pane = pane.parentElement;
  (pane ?? window).scrollBy(0, element.getBoundingClientRect().top - top);
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
