// The scrubber and its lanes. The last position is no moment but the outcome, as first shown.
import { button, clamp, fill, h, prose } from "./dom.js";
import { ROLE_SIGNS } from "./source.js";

const GAP = 8;
const HANDFUL = 4;

export class Timeline {
  #moments = [];
  #note = "";
  #onMoment;
  #allLanes = [];
  #leftOut = 0;
  #expanded = false;
  #more = button("", () => this.#expand(!this.#expanded), { class: "gb-more-lanes" });
  #caption = h("p.gb-caption", { "aria-live": "polite" });
  #lanes = h("div.gb-lanes");
  #phases = h("div.gb-phases", { "aria-hidden": "true" });
  #slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Moment of the run",
    oninput: () => this.go(this.#slider.valueAsNumber),
  });

  // `onMoment(state, moment)`; both are null at the outcome.
  constructor(onMoment) {
    this.#onMoment = onMoment;
    const controls = h(
      "div.gb-steps",
      {},
      button("Replay", () => this.go(0), { title: "Go to the first moment" }),
      button("‹", () => this.step(-1), { "aria-label": "Step back", title: "Step back ( , )" }),
      button("›", () => this.step(1), { "aria-label": "Step on", title: "Step on ( . )" }),
    );
    const track = h("div.gb-scrubber", {}, this.#phases, this.#slider);
    const foot = h("div.gb-timeline-foot", {}, this.#caption, this.#more);
    this.element = h("div.gb-timeline", {}, controls, track, this.#lanes, foot);
    new ResizeObserver(() => this.#spaceLabels()).observe(track);
  }

  show({ moments, lanes, note, lanes_left_out }) {
    this.#moments = moments;
    this.#note = note;
    this.#allLanes = lanes;
    this.#leftOut = lanes_left_out;
    this.element.hidden = moments.length < 2 && !lanes.length;
    this.#slider.max = moments.length;
    fill(this.#phases, this.#phaseBands());
    this.#display(moments.length);
    this.#expand(this.#expanded);
  }

  #expand(expanded) {
    const all = this.#allLanes;
    const lanes = expanded || all.length <= HANDFUL ? all : all.slice(0, HANDFUL - 1);
    const rest = `${this.#leftOut.toLocaleString("en")} more tensors have no lane. Click the guilty line to list them.`;
    const told = expanded && this.#leftOut > 0 && h("p.gb-lanes-left-out", {}, rest);
    this.#expanded = expanded;
    this.#more.hidden = all.length <= HANDFUL;
    this.#more.textContent = expanded ? "Show fewer lanes" : `Show all ${all.length} lanes`;
    this.#more.setAttribute("aria-expanded", expanded);
    fill(this.#lanes, lanes.map((lane) => this.#lane(lane)), told);
    this.#lanes.toggleAttribute("data-scrolls", lanes.length > HANDFUL);
    this.#lanes.style.setProperty("--scrollbar", `${this.#lanes.offsetWidth - this.#lanes.clientWidth}px`);
    this.#spaceLabels();
  }

  step(by) {
    this.go(clamp(this.#slider.valueAsNumber + by, 0, this.#moments.length));
  }

  go(index) {
    this.#display(index);
    const moment = this.#moments[index] ?? null;
    this.#onMoment(moment && stateAt(this.#moments, index), moment);
  }

  #display(index) {
    const moment = this.#moments[index];
    const outcome = `The whole run. Drag the slider, or press Replay, to step through it. ${this.#note}`;
    const where = moment?.site ? `, line ${moment.site.line}` : "";
    const count = moment && `Step ${index + 1} of ${this.#moments.length}${where}: `;
    this.#slider.value = index;
    this.#slider.setAttribute("aria-valuetext", moment ? count + moment.text : "The whole run");
    this.element.style.setProperty("--now", this.#share(index));
    this.element.toggleAttribute("data-scrubbing", Boolean(moment));
    fill(this.#caption, moment ? [h("b", {}, count), prose(moment.text)] : outcome);
  }

  #share(index) {
    return `${(100 * index) / Math.max(this.#moments.length, 1)}%`;
  }

  #phaseBands() {
    const bands = [];
    this.#moments.forEach(({ phase }, index) => {
      if (bands.at(-1)?.phase === phase) bands.at(-1).end = index + 1;
      else bands.push({ phase, start: index, end: index + 1 });
    });
    return bands.map(({ phase, start, end }) => {
      const band = h("span", { "data-phase": phase }, h("span", {}, phase));
      band.style.left = this.#share(Math.max(start - 0.5, 0));
      band.style.width = this.#share(end - Math.max(start, 0.5));
      return band;
    });
  }

  // A label moves aside until it is clear of its neighbours, and of the ends of the axis.
  #spaceLabels() {
    for (const lane of this.#lanes.querySelectorAll(".gb-lane")) {
      const labels = [...lane.querySelectorAll(".gb-stop-text")];
      for (const label of labels) label.style.marginLeft = 0;
      const { left, right } = lane.getBoundingClientRect();
      const areas = labels.map((label) => label.getBoundingClientRect());
      const starts = areas.map((area) => area.left);
      areas.forEach((_, at) => {
        starts[at] = Math.max(starts[at], at ? starts[at - 1] + areas[at - 1].width + GAP : left - GAP);
      });
      for (let at = areas.length - 1; at >= 0; at--) {
        starts[at] = Math.min(starts[at], (starts[at + 1] ?? right + 2 * GAP) - GAP - areas[at].width);
        labels[at].style.marginLeft = `${starts[at] - areas[at].left}px`;
      }
    }
  }

  #lane({ name, stops, broken }) {
    const marks = stops.map(({ moment, role, text }) => {
      const mark = button(
        [h("span", { "aria-hidden": "true" }, ROLE_SIGNS[role]), h("span.gb-stop-text", {}, text)],
        () => this.go(moment),
        { class: "gb-lane-stop", "data-role": role, "aria-label": `${name}: ${text}` },
      );
      mark.style.left = this.#share(moment);
      return mark;
    });
    const written = broken && stops.find(({ role }) => role === "blame");
    const stretch = (from, name) => {
      const line = h(`span.${name}`);
      line.style.left = this.#share(from.moment);
      line.style.width = this.#share(stops.at(-1).moment - from.moment);
      return line;
    };
    const lines = [stops[0] && stretch(stops[0], "gb-held"), written && stretch(written, "gb-stale")];
    return [h("code.gb-lane-name", { title: name }, name), h("div.gb-lane", {}, lines, marks)];
  }
}

function stateAt(moments, index) {
  const past = moments.slice(0, index + 1);
  const all = (some, field) => new Set(some.flatMap((moment) => moment[field] ?? []));
  return {
    born: all(past, "active"),
    broken: all(past, "breaks"),
    freed: all(past, "frees"),
    passed: all(past.filter(({ phase }) => phase === "backward"), "active"),
    active: all(past.slice(-1), "active"),
    reads: Object.assign({}, ...past.map((moment) => moment.reads)),
  };
}
