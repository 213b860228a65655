// Facts about the box or edge that was picked; until then, the finding's notes.
import { button, fill, h, prose } from "./dom.js";

export class Inspector {
  element = h("div.gb-inspector", {
    tabindex: 0,
    role: "group",
    "aria-label": "Inspector",
    "aria-live": "polite",
  });

  showNotes(panel, notes) {
    fill(
      this.element,
      [...panel.notes, ...notes].map((note) => h("p", {}, prose(note))),
      panel.error && h("details", {}, h("summary", {}, "What PyTorch said"), h("p", {}, panel.error)),
      h("p.gb-hint", {}, "Click a box, an edge or a line of code to inspect it."),
    );
  }

  show(sections, onClose) {
    const close = button("×", onClose, { class: "gb-close", "aria-label": "Close the details" });
    fill(this.element, close, sections.map(section));
    this.element.scrollTop = 0;
  }
}

function section({ title, facts, why, broken }) {
  return h(
    "div.gb-section",
    { "data-broken": Boolean(broken) && "" },
    h("p.gb-section-title", {}, broken && "✕ ", prose(title)),
    why && h("p", {}, prose(why)),
    h("dl", {}, facts.map(([name, value]) => [h("dt", {}, name), h("dd", {}, prose(value))])),
  );
}
