// The slider that steps through a run. Its last position is no moment, but the run's outcome.
import { button, clamp, fill, h, prose } from "./dom.js";

/** @typedef {ReturnType<typeof runSoFar>} RunSoFar */

export class Timeline {
  /** @type {py.Moment[]} */
  #moments = [];
  #onMoment;
  #phases = h("div.gb-phases", { "aria-hidden": "true" });
  /** @type {HTMLInputElement} */
  #slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Moment of the run",
    oninput: () => this.go(this.#slider.valueAsNumber),
  });
  caption = h("p.gb-caption", { "aria-live": "polite" });

  /** @param {(run: RunSoFar | null, moment: py.Moment | null) => void} onMoment */
  constructor(onMoment) {
    this.#onMoment = onMoment;
    const steps = h(
      "div.gb-steps",
      {},
      button("Replay", () => this.go(0), { title: "Go to the first moment" }),
      button("‹", () => this.step(-1), { "aria-label": "Step back", title: "Step back ( , )" }),
      button("›", () => this.step(1), { "aria-label": "Step on", title: "Step on ( . )" }),
    );
    this.element = h(
      "div.gb-timeline",
      {},
      steps,
      h("div.gb-scrubber", {}, this.#phases, this.#slider),
    );
  }

  /** @param {py.Moment[]} moments */
  show(moments) {
    this.#moments = moments;
    this.element.hidden = !moments.length;
    this.#slider.max = String(moments.length);
    fill(this.#phases, this.#phaseBands());
    this.#display(moments.length);
  }

  get isReplaying() {
    return this.#slider.valueAsNumber < this.#moments.length;
  }

  /** @param {number} by */
  step(by) {
    this.go(clamp(this.#slider.valueAsNumber + by, 0, this.#moments.length));
  }

  /** @param {number} index */
  go(index) {
    this.#display(index);
    const moment = this.#moments[index] ?? null;
    this.#onMoment(moment && runSoFar(this.#moments.slice(0, index + 1)), moment);
  }

  /** @param {number} index */
  #display(index) {
    const moment = this.#moments[index];
    const where = moment?.site ? `, line ${moment.site.line}` : "";
    const count = `${index + 1} of ${this.#moments.length}${where}: `;
    this.#slider.value = String(index);
    this.#slider.setAttribute("aria-valuetext", moment ? count + moment.text : "The whole run");
    fill(this.caption, moment && [h("b", {}, count), prose(moment.text)]);
  }

  #phaseBands() {
    /** @type {{phase: string, start: number, end: number}[]} */
    const bands = [];
    for (const [index, { phase }] of this.#moments.entries()) {
      const last = bands.at(-1);
      if (last?.phase === phase) last.end = index + 1;
      else bands.push({ phase, start: index, end: index + 1 });
    }
    return bands.map(({ phase, start, end }) => {
      const band = h("span", { "data-phase": phase }, h("span", {}, phase));
      band.style.left = along(Math.max(start - 0.5, 0), this.#moments.length);
      band.style.width = along(end - Math.max(start, 0.5), this.#moments.length);
      return band;
    });
  }
}

/**
 * Returns a CSS length along the slider.
 * @type {(moments: number, total: number) => string}
 */
const along = (moments, total) => `${(100 * moments) / Math.max(total, 1)}%`;

/**
 * Adds up what has happened in these moments.
 * @param {py.Moment[]} past
 */
function runSoFar(past) {
  /** @type {(moments: py.Moment[], field: "active" | "breaks" | "frees") => Set<string>} */
  const ids = (moments, field) => new Set(moments.flatMap((moment) => moment[field] ?? []));
  const backward = past.filter(({ phase }) => phase === "backward");
  return {
    sets: {
      born: ids(past, "active"),
      broken: ids(past, "breaks"),
      freed: ids(past, "frees"),
      passed: ids(backward, "active"),
      active: ids(past.slice(-1), "active"),
    },
    /** @type {Record<string, string>} */
    reads: Object.assign({}, ...past.map((moment) => moment.reads)),
  };
}
