// Facts about the box or edge that was picked; until then, the legend and PyTorch's message.
import { fill, h, prose, svgOf } from "./dom.js";

export class Inspector {
  element = h("div.gb-inspector", { "aria-live": "polite" });

  /** @type {(panel: py.Panel, view: py.View, notes: string[]) => void} */
  showOverview(panel, view, notes) {
    const legend = view.legend.map(([swatch, meaning]) =>
      h("span", {}, h("span", { "aria-hidden": "true" }, svgOf(swatch, "30", "18")), meaning),
    );
    fill(
      this.element,
      h("div.gb-legend", {}, legend),
      [...notes, view.timeline.note].map((note) => note && h("p", {}, prose(note))),
      panel.error && h("p", {}, h("b", {}, "What PyTorch said: "), panel.error),
    );
  }

  /** @param {py.Section[]} sections */
  show(sections) {
    fill(this.element, sections.map(section));
  }
}

/** @param {py.Section} section */
function section({ title, facts, why, broken }) {
  return h(
    "div.gb-section",
    { "data-broken": Boolean(broken) && "" },
    h("p.gb-section-title", {}, broken && "✕ ", prose(title)),
    why && h("p", {}, prose(why)),
    h(
      "dl",
      {},
      (facts ?? []).map(([name, value]) => [h("dt", {}, name), h("dd", {}, prose(value))]),
    ),
  );
}
