// The graph: draws a picture, marks boxes, and shows it as it was at a moment of the run.
/** @import { RunSoFar } from "./timeline.js" */
import { Camera } from "./camera.js";
import { all, clamp, fill, h, keys, svgOf } from "./dom.js";
import { union } from "./framing.js";

const STRIDE = 60;

export class Canvas {
  #onPick;
  /** @type {Map<string, HTMLElement>} */
  #parts = new Map();
  /** @type {Map<string, Area>} Of each box and each edge's label. */
  #areas = new Map();
  /** @type {{part: HTMLElement, broken: boolean, remark: Element | null, text: string}[]} */
  #finals = [];
  /** The boxes that appear at some moment. Any other is there from the start. */
  #timed = new Set();
  /** @type {string[][]} */
  #focus = [];
  #size = { width: 0, height: 0 };

  /** @param {(id: string, activated: boolean) => void} onPick `activated` is false for an arrow key */
  constructor(onPick) {
    this.#onPick = onPick;
    /** @type {(dx: number, dy: number) => (event: KeyboardEvent) => void} */
    const arrow = (dx, dy) => (event) =>
      event.shiftKey ? this.camera.pan(-dx * STRIDE, -dy * STRIDE) : this.#move(dx + dy);
    /** @param {Event} event */
    const pick = ({ target }) => {
      const id = /** @type {Element} */ (target).closest("[data-id]")?.getAttribute("data-id");
      if (id) onPick(id, true);
    };
    this.element = h("div.gb-canvas", {
      tabindex: 0,
      role: "group",
      "aria-label": "Autograd graph. Arrow keys move between boxes, and Enter unfolds.",
      onclick: pick,
      onkeydown: keys({
        ArrowDown: arrow(0, 1),
        ArrowUp: arrow(0, -1),
        ArrowRight: arrow(1, 0),
        ArrowLeft: arrow(-1, 0),
        Enter: pick,
        " ": pick,
        "+": () => this.camera.zoom(1.25),
        "=": () => this.camera.zoom(1.25),
        "-": () => this.camera.zoom(0.8),
        0: () => this.camera.fit(),
      }),
    });
    /** @type {Camera} */
    this.camera = new Camera(this.element, ({ x, y, scale }) => {
      all(this.element, "svg > g")[0]?.setAttribute(
        "transform",
        `translate(${x} ${y}) scale(${scale})`,
      );
    });
  }

  /**
   * @param {py.Picture} picture
   * @param {py.Moment[]} moments
   * @param {string[][]} [onto] the boxes to open on, instead of the fault
   */
  draw(picture, moments, onto) {
    const hadFocus = this.element.contains(document.activeElement);
    const svg = svgOf(`<g>${picture.svg}</g>`, "100%", "100%");
    this.#size = { width: picture.size[0], height: picture.size[1] };
    this.#focus = picture.focus;
    this.#timed = new Set(moments.flatMap((moment) => moment.active ?? []));
    this.#parts = new Map(all(svg, "[data-id]").map((part) => [part.dataset.id ?? "", part]));
    const areas = Object.entries({ ...picture.areas, ...picture.labels });
    this.#areas = new Map(areas.map(([id, area]) => [id, coveredBy(this.#parts.get(id), area)]));
    this.#finals = all(svg, ".gb-box, .gb-link, .gb-row").map((part) => {
      const remark = part.dataset.slot ? part.querySelector(".gb-remark") : null;
      return {
        part,
        broken: part.classList.contains("is-broken"),
        remark,
        text: remark?.textContent ?? "",
      };
    });
    for (const part of all(svg, "[role=button]")) part.tabIndex = -1;
    fill(this.element, picture.svg ? svg : h("p.gb-empty", {}, "There is no graph to draw."));
    delete this.element.dataset.more;
    this.openOn(onto);
    if (hadFocus) this.element.focus({ preventScroll: true });
  }

  openOn(groups = this.#focus) {
    const boxes = [...this.#areas.values()].sort((one, other) => one.top - other.top);
    this.camera.open(
      { size: this.#size, boxes },
      groups.map((ids) => this.#areasOf(ids)),
    );
  }

  /** @param {string[]} ids */
  mark(ids) {
    for (const [id, part] of this.#parts) part.classList.toggle("is-selected", ids.includes(id));
  }

  /** @param {string[]} ids boxes or edges; an edge with no label stands for the box that it enters */
  reveal(ids) {
    const areas = this.#areasOf(
      ids.map((id) => (this.#areas.has(id) ? id : (id.split(">").at(-1) ?? id))),
    );
    if (areas.length) this.camera.reveal(union(areas));
  }

  /** @param {string} id */
  focus(id) {
    this.#parts.get(id)?.focus({ preventScroll: true });
  }

  /** @param {RunSoFar | null} run null shows the run's outcome */
  showMoment(run) {
    /** @type {(set: keyof RunSoFar["sets"], id?: string | null) => boolean} */
    const has = (set, id) => Boolean(run?.sets[set].has(id ?? ""));
    for (const { part, broken, remark, text } of this.#finals) {
      const { id, slot } = part.dataset;
      const box = part.closest(".gb-box")?.getAttribute("data-id");
      const unborn = (id?.split(">") ?? []).some(
        (end) => this.#timed.has(end) && !has("born", end),
      );
      const early = part.matches(".gb-write[data-slot]") ? !has("broken", slot) : unborn;
      const stop = part.matches(".gb-stop") && !has("passed", box);
      part.classList.toggle("is-future", Boolean(run) && (early || stop));
      part.classList.toggle("is-broken", broken && (!run || has("broken", slot ?? id ?? box)));
      part.classList.toggle("is-active", has("active", id));
      part.classList.toggle("is-passed", has("passed", id));
      const freed = has("freed", box) && !has("broken", slot);
      if (remark) remark.textContent = freed ? "freed" : (run?.reads[slot ?? ""] ?? text);
    }
    // A value or a gradient appears once what its data-when names, such as "passed:call-3", holds.
    for (const part of all(this.element, "[data-when]")) {
      const [set, id] = (part.dataset.when ?? "").split(/:(.*)/);
      part.classList.toggle("is-pending", Boolean(run) && !has(/** @type {"born"} */ (set), id));
    }
  }

  /** @param {string[]} ids */
  #areasOf(ids) {
    return ids.flatMap((id) => this.#areas.get(id) ?? []);
  }

  /** @param {number} by */
  #move(by) {
    const edges = all(this.element, ".gb-link[role]").map((edge) => edge.dataset.id ?? "");
    const stops = all(this.element, ".gb-box").flatMap(({ dataset: { id = "" } }) => [
      ...edges.filter((edge) => edge.endsWith(`>${id}`)),
      id,
    ]);
    const here = stops.findIndex((id) => this.#parts.get(id) === document.activeElement);
    const start = Math.max(stops.indexOf(this.#focus[0]?.at(-1) ?? ""), 0);
    const next = stops[here < 0 ? start : clamp(here + by, 0, stops.length - 1)];
    if (!next) return;
    this.focus(next);
    this.#onPick(next, false);
  }
}

/**
 * Returns a part's area with what svg.py draws outside it: a tag, and the sheet behind a fold.
 * @type {(part: Element | undefined, area: number[]) => Area}
 */
function coveredBy(part, [left, top, right, bottom]) {
  const tag = part?.querySelector(".gb-tag") ? 10 : 0;
  const sheet = part?.querySelector(".gb-stack") ? 4 : 0;
  return { left: left - tag, top: top - tag, right: right + sheet, bottom: bottom + sheet };
}
