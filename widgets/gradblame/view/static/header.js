// Says which graph is on show, and holds Before and After, Export and Full window.
/** @import { Kernel } from "./kernel.js" */
/** @import { Screen, State } from "./state.js" */
/** @import { Store } from "./store.js" */
import { aria, badge, button, changeDetector, fill, h, prose, showIf } from "./dom.js";
import { messageOf, WAITING } from "./kernel.js";
import { download } from "./share.js";
import { whenOf } from "./state.js";

export class Header {
  #store;
  #kernel;
  #root;
  #openView;
  #changed = changeDetector();
  #title = h("p.gb-headline");
  /** @type {HTMLSelectElement} */
  #panels = h("select", { oninput: () => this.#store.openPanel(this.#panels.selectedIndex) });
  #before = button("Before", () => this.#store.update({ before: true }), {
    title: "The original code's graph",
  });
  #after = button("After", () => this.#store.update({ before: false }), {
    title: "The edited code's graph",
  });
  #runs = h(
    "div.gb-runs",
    { role: "group", "aria-label": "Which graph to show" },
    this.#before,
    this.#after,
  );
  #save = button("Export", () => this.#openMenu(Boolean(this.#menu.hidden)), {
    "aria-expanded": "false",
  });
  #menu = h(
    "div.gb-menu",
    { hidden: "" },
    button("Save as HTML", () => this.#export("html")),
    button("Save as SVG", () => this.#export("svg")),
  );
  #full = button(h("span.gb-corners"), () => this.fillWindow(!this.#root.popover), {
    "aria-label": "Full window",
    title: "Full window (Escape leaves it)",
    "aria-pressed": "false",
  });

  /**
   * @param {Store} store
   * @param {Kernel | null} kernel
   * @param {HTMLElement} root
   * @param {() => py.View} openView gives the graph as it is unfolded now
   */
  constructor(store, kernel, root, openView) {
    this.#store = store;
    this.#kernel = kernel;
    this.#root = root;
    this.#openView = openView;
    const saves = h("div.gb-exports", {}, this.#save, this.#menu);
    root.addEventListener("click", (event) => event.target === this.#save || this.#openMenu(false));
    const controls = h("div.gb-actions", {}, this.#panels, this.#runs, kernel && saves, this.#full);
    this.element = h("div.gb-header", {}, this.#title, controls);
  }

  /** @type {(state: State, screen: Screen) => void} */
  draw(_, screen) {
    const { page, panel, panelIndex, isAfter, canCompare } = screen;
    showIf(this.#runs, canCompare);
    aria(this.#before, "pressed", !isAfter);
    aria(this.#after, "pressed", isAfter);
    const when = whenOf(screen);
    if (!this.#changed(page, panel, when)) return;
    const title = h(
      "span.gb-title-text",
      { title: panel.title },
      when && h("span.gb-when", {}, when),
      prose(panel.title),
    );
    fill(this.#title, badge(panel.badge), title);
    const total = page.panels.length;
    const options = page.panels.map(({ tab }, index) =>
      h("option", {}, `${index + 1} of ${total}: ${tab}`),
    );
    fill(this.#panels, options);
    this.#panels.selectedIndex = panelIndex;
    this.#panels.setAttribute("aria-label", panel.has_finding ? "Finding" : "Graph");
    showIf(this.#panels, total > 1);
  }

  /**
   * A popover is drawn above the whole page, yet stays in its notebook's DOM.
   * @param {boolean} full
   */
  fillWindow(full) {
    const place = /** @type {HTMLElement} */ (this.#root.parentElement);
    // The place keeps the notebook still, and its width decides the frame's layout.
    place.style.cssText = full ? `height: ${place.offsetHeight}px; min-width: 100vw` : "";
    this.#root.popover = full ? "manual" : null;
    if (full) this.#root.showPopover();
    aria(this.#full, "pressed", full);
  }

  /** @param {boolean} open */
  #openMenu(open) {
    showIf(this.#menu, open);
    aria(this.#save, "expanded", open);
  }

  /** @param {"html" | "svg"} form */
  async #export(form) {
    const { opened, revealed } = this.#openView();
    const request = {
      choice: this.#store.choice,
      judged: Boolean(this.#store.screen.trial),
      form,
      opened,
      revealed,
    };
    try {
      const text = await this.#kernel?.ask("export", request, (late) =>
        this.#store.update({ message: late ? WAITING : "" }),
      );
      if (text) download(text, form);
    } catch (error) {
      this.#store.update({ message: messageOf(error) });
    }
  }
}
