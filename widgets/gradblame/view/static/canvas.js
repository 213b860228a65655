// The graph: draws a view, marks boxes, and shows it as it was at a moment of the run.
import { Camera, union } from "./camera.js";
import { clamp, fill, h, keys, svgOf } from "./dom.js";

const HEIGHTS = [280, 520];
const STRIDE = 60;

export class Canvas {
  #view;
  #parts = new Map();
  #finals = [];
  #timed = new Set(); // any other box, such as a leaf that no op uses, is there from the start
  #onPick;

  // `onPick(id, opens)`: a click or Enter opens a fold, while arriving by arrow key only inspects.
  constructor(onPick) {
    this.#onPick = onPick;
    this.element = h("div.gb-canvas", {
      tabindex: 0,
      role: "group",
      "aria-label": "Autograd graph. Arrow keys move between boxes, and Enter unfolds.",
      onclick: (event) => this.#pick(event.target),
      onkeydown: keys({
        ArrowDown: (event) => (event.shiftKey ? this.camera.pan(0, -STRIDE) : this.#move(1)),
        ArrowUp: (event) => (event.shiftKey ? this.camera.pan(0, STRIDE) : this.#move(-1)),
        ArrowRight: (event) => (event.shiftKey ? this.camera.pan(-STRIDE, 0) : this.#move(1)),
        ArrowLeft: (event) => (event.shiftKey ? this.camera.pan(STRIDE, 0) : this.#move(-1)),
        Enter: (event) => this.#pick(event.target),
        " ": (event) => this.#pick(event.target),
        "+": () => this.camera.zoom(1.25),
        "=": () => this.camera.zoom(1.25),
        "-": () => this.camera.zoom(0.8),
        0: () => this.camera.fit(),
        f: () => this.openOnFault(),
      }),
    });
    this.camera = new Camera(this.element);
  }

  // `onto` names the boxes to open on, instead of the fault.
  draw(view, onto) {
    const hadFocus = this.element.contains(document.activeElement);
    const svg = svgOf(`<g>${view.svg}</g>`, "100%", "100%");
    const all = (selector) => [...svg.querySelectorAll(selector)];
    this.#view = view;
    this.#timed = new Set(view.timeline.moments.flatMap((moment) => moment.active ?? []));
    this.#parts = new Map(all("[data-id]").map((part) => [part.dataset.id, part]));
    this.#finals = all(".gb-box, .gb-link, .gb-row").map((part) => ({
      part,
      broken: part.classList.contains("is-broken"),
      remark: part.dataset.slot && part.querySelector(".gb-remark"),
      text: part.querySelector(".gb-remark")?.textContent,
    }));
    for (const part of all("[role=button]")) part.setAttribute("tabindex", -1);
    fill(this.element, view.svg ? svg : h("p.gb-empty", {}, "There is no graph to draw."));
    this.element.style.minHeight = `${clamp(view.size[1], ...HEIGHTS)}px`;
    this.camera.attach(svg.firstChild, view.size);
    this.#openOn(onto ?? view.focus);
    if (hadFocus) this.element.focus({ preventScroll: true });
  }

  openOnFault() {
    this.#openOn(this.#view.focus);
  }

  #openOn(groups) {
    const { areas, labels } = this.#view;
    this.camera.open(groups.map((group) => group.map((id) => area(areas[id] ?? labels[id]))));
  }

  mark(ids) {
    for (const [id, part] of this.#parts) part.classList.toggle("is-selected", ids.includes(id));
  }

  reveal(ids) {
    const known = ids.flatMap((id) => id.split(">").slice(-1)).filter((id) => this.#view.areas[id]);
    if (known.length) this.camera.reveal(union(known.map((id) => area(this.#view.areas[id]))));
  }

  focus(id) {
    this.#parts.get(id)?.focus({ preventScroll: true });
  }

  // `state` is what timeline.js has added up to some moment; null shows the run's outcome.
  showMoment(state) {
    const has = (set, ...ids) => Boolean(state) && ids.some((id) => state[set].has(id));
    for (const { part, broken, remark, text } of this.#finals) {
      const { id, slot } = part.dataset;
      const box = part.closest(".gb-box")?.dataset.id;
      const ends = id?.split(">") ?? [];
      const unborn = ends.some((end) => this.#timed.has(end) && !has("born", end));
      const early = part.matches(".gb-write[data-slot]") ? !has("broken", slot) : unborn;
      const stop = part.matches(".gb-stop") && !has("passed", box);
      part.classList.toggle("is-future", Boolean(state) && (early || stop));
      part.classList.toggle("is-broken", broken && (!state || has("broken", slot ?? id ?? box)));
      part.classList.toggle("is-active", has("active", id));
      part.classList.toggle("is-passed", has("passed", id));
      const freed = has("freed", box) && !has("broken", slot);
      if (remark) remark.textContent = freed ? "freed" : (state?.reads[slot] ?? text);
    }
  }

  #pick(target) {
    const id = target.closest("[data-id]")?.dataset.id;
    if (id) this.#onPick(id, true);
  }

  #move(by) {
    const stops = [...this.element.querySelectorAll(".gb-box")].flatMap((box) => [
      ...[...this.#parts.values()].filter(
        (part) => part.matches(".gb-link[role]") && part.dataset.id.endsWith(`>${box.dataset.id}`),
      ),
      box,
    ]);
    const here = stops.indexOf(document.activeElement);
    const start = stops.findIndex((stop) => stop.dataset.id === this.#view.focus[0]?.at(-1));
    const next = stops[here < 0 ? Math.max(start, 0) : clamp(here + by, 0, stops.length - 1)];
    if (!next) return;
    this.focus(next.dataset.id);
    this.reveal([next.dataset.id]);
    this.#onPick(next.dataset.id, false);
  }
}

function area([left, top, right, bottom]) {
  return { left, top, right, bottom };
}
