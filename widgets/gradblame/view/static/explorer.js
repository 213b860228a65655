// Joins the graph, the source, the inspector and the timeline, for one run at a time.
import { Canvas } from "./canvas.js";
import { badge, button, fill, h, keys, prose, svgOf } from "./dom.js";
import { Inspector } from "./inspector.js";
import { WAITING } from "./kernel.js";
import { Search } from "./search.js";
import { download } from "./share.js";
import { SourcePane } from "./source.js";
import { Timeline } from "./timeline.js";

// A wrong edit can leave a graph with no fault in it, and that must not look like success.
const DOUBTS = {
  masked: "No edge is broken, but this edit is wrong. The reason is below.",
  failing: "This graph is whole, but the edited code still fails.",
  unchecked: "This graph is whole, but the edit could not be checked.",
};
const TALLEST = 580;
const OFFLINE = "This page was saved without that part. In Jupyter, the report opens every fold.";

export class Explorer {
  #kernel;
  #shown;
  #width;
  #views = []; // the open one last; "Fold back" returns to the one before
  #canvas = new Canvas((id, opens) => this.#pick(id, opens));
  #source = new SourcePane((file, line) => this.#pickLine(file, line));
  #inspector = new Inspector();
  #search = new Search((node) => this.#find(node));
  #timeline = new Timeline((state, moment) => this.#showMoment(state, moment));
  #title = h("p.gb-headline");
  #tabs = h("div.gb-tabs", { role: "group" });
  #legend = h("div.gb-legend");
  #notice = h("p.gb-notice", { role: "status" });
  #foldBack = button("Fold back", () => this.#goBack());
  #toFault = button("", () => this.#canvas.openOnFault(), { title: "Back to the start ( f )" });
  runs = h("div.gb-runs", { role: "group", "aria-label": "Which run to show" });
  panelIndex = 0;

  // Without a kernel it uses only what the page holds.
  constructor(kernel) {
    this.#kernel = kernel;
    const { camera } = this.#canvas;
    const tools = h(
      "div.gb-tools",
      {},
      this.#search.element,
      this.#foldBack,
      this.#toFault,
      button("Fit", () => camera.fit(), { title: "Show the whole graph ( 0 )" }),
      button("−", () => camera.zoom(0.8), { "aria-label": "Zoom out" }),
      button("+", () => camera.zoom(1.25), { "aria-label": "Zoom in" }),
    );
    const saves = ["html", "svg"].map((form) =>
      button(form.toUpperCase(), () => this.#save(form), { "aria-label": `Save as ${form.toUpperCase()}` }),
    );
    this.element = h(
      "div.gb-explorer",
      { onkeydown: (event) => event.target.matches("[type=search]") || this.#shortcut(event) },
      h("div.gb-header", {}, this.#title, this.runs, kernel && h("div.gb-saves", {}, "Save", saves)),
      this.#tabs,
      h(
        "div.gb-panes",
        {},
        h("div.gb-graph", {}, tools, this.#notice, this.#canvas.element, this.#legend),
        h("div.gb-side", {}, h("div", {}, this.#source.element, this.#inspector.element)),
      ),
      this.#timeline.element,
    );
    // A frame later, or the browser would report a loop of resizes.
    new ResizeObserver(() => requestAnimationFrame(() => this.#resized())).observe(this.#title);
  }

  // JupyterLab hides and restyles the page to change its theme. Sizes taken then are wrong.
  #resized() {
    const width = this.element.offsetWidth;
    if (!width || width === this.#width) return;
    this.#width = width;
    this.#makeRoomForSource();
  }

  // Measured once for each finding, so that picking a box never moves what is below.
  #makeRoomForSource() {
    const last = this.#source.element.lastElementChild;
    const needed = last ? last.offsetTop + last.offsetHeight + this.#inspector.element.offsetHeight : 0;
    this.element.style.setProperty("--room", `${Math.min(needed + 12, TALLEST)}px`);
  }

  #shortcut = keys({
    ",": () => this.#timeline.step(-1),
    ".": () => this.#timeline.step(1),
    "/": () => this.#search.input.focus(),
    Backspace: () => this.#goBack(),
    Escape: () => this.#unpick(),
  });

  // `shown` is a page, with the key by which the kernel knows it and, after an edit, the verdict.
  show(shown, panelIndex = 0) {
    const { panels, sources } = shown.page;
    const panel = panels[panelIndex];
    const tabHadFocus = this.#tabs.contains(document.activeElement);
    this.#shown = shown;
    this.panelIndex = panelIndex;
    this.#views = [panel.view];
    const doubted = panel.kind === "healthy" && DOUBTS[shown.verdict];
    fill(this.#title, badge(doubted ? shown.verdict : panel.kind), h("span", {}, prose(doubted || panel.title)));
    this.#listPanels(panels);
    if (tabHadFocus) this.#tabs.querySelector("[aria-pressed=true]").focus();
    this.#toFault.textContent = panel.kind === "healthy" ? "Recentre" : "Go to fault";
    this.#search.show(panel.names);
    this.#source.show(sources, panel.labels, this.#lines());
    this.#draw();
    this.#makeRoomForSource();
  }

  get #panel() {
    return this.#shown.page.panels[this.panelIndex];
  }

  get #view() {
    return this.#views.at(-1);
  }

  #listPanels(panels) {
    const what = `${panels.length} ${panels[0].kind === "healthy" ? "graphs" : "findings"}`;
    const tabs = panels.map(({ tab }, index) =>
      button(prose(tab), () => this.show(this.#shown, index), {
        "aria-pressed": String(index === this.panelIndex),
      }),
    );
    this.#tabs.hidden = panels.length < 2;
    this.#tabs.setAttribute("aria-label", what);
    fill(this.#tabs, h("span", {}, `${what}:`), tabs);
  }

  #draw(onto) {
    const view = this.#view;
    const keys = view.legend.map(([swatch, meaning]) => {
      const picture = svgOf(swatch, 30, 18);
      picture.setAttribute("aria-hidden", "true");
      return h("span", {}, picture, meaning);
    });
    this.#canvas.draw(view, onto);
    this.#timeline.show(view.timeline);
    this.#source.link(this.#lines());
    this.#notice.textContent = view.note;
    if (this.#views.length < 2 && document.activeElement === this.#foldBack) this.#toFault.focus();
    this.#foldBack.hidden = this.#views.length < 2;
    fill(this.#legend, keys);
    this.#unpick();
  }

  #details(id) {
    return this.#view.details[id] ?? this.#panel.view.details[id];
  }

  #lines() {
    return Object.keys(this.#view.areas).flatMap((id) => this.#details(id).lines ?? []);
  }

  #pick(id, opens) {
    const details = this.#details(id) ?? this.#details(id.split(">")[0]);
    this.#canvas.mark([id]);
    this.#source.mark(details.site);
    this.#inspector.show(details.sections, () => (this.#unpick(), this.#inspector.element.focus()));
    if (opens && this.#view.folds.includes(id)) this.#unfold(id);
  }

  #unpick() {
    this.#canvas.mark([]);
    this.#source.mark(null);
    this.#inspector.showNotes(this.#panel, this.#shown.page.notes);
  }

  #pickLine(file, line) {
    const ids = Object.keys(this.#view.areas).filter((id) =>
      this.#details(id).lines?.some((one) => one[0] === file && one[1] === line),
    );
    const main = this.#view.focus[0]?.find((id) => ids.includes(id)) ?? ids.at(-1);
    this.#pick(main, false);
    this.#canvas.mark(ids);
    this.#canvas.reveal([main]);
    this.#source.mark({ file, line });
  }

  #showMoment(state, moment) {
    this.#canvas.showMoment(state);
    this.#canvas.mark([]);
    this.#source.mark(moment?.site);
    if (moment) this.#canvas.reveal(moment.active?.slice(0, 1) ?? []);
    else this.#canvas.openOnFault();
  }

  async #unfold(fold) {
    const old = this.#view;
    const view = this.#kernel
      ? await this.#ask("view", { opened: [...old.opened, fold], revealed: old.revealed })
      : this.#panel.unfolded[fold];
    if (!this.#kernel && !view) this.#notice.textContent = OFFLINE;
    if (!view || this.#view !== old) return;
    const fresh = Object.keys(view.areas).filter((id) => !old.areas[id]);
    fresh.sort((one, other) => view.areas[one][1] - view.areas[other][1]);
    this.#views.push(view);
    this.#draw(fresh.map((id) => [id]));
  }

  async #find(node) {
    const boxOf = ({ spans }) => spans.findLast(([first]) => first <= node)[1];
    const old = this.#view;
    let view = old;
    if (this.#kernel && old.folds.includes(boxOf(old))) {
      view = await this.#ask("view", { opened: old.opened, revealed: [...old.revealed, node] });
    }
    while (!this.#kernel && this.#panel.unfolded[boxOf(view)]) view = this.#panel.unfolded[boxOf(view)];
    if (!view || this.#view !== old) return;
    if (view !== old) this.#views.push(view);
    this.#draw([[boxOf(view)]]);
    this.#pick(boxOf(view), false);
    this.#canvas.focus(boxOf(view));
  }

  #goBack() {
    if (this.#views.length < 2) return;
    const open = this.#views.pop();
    const closed = this.#view.folds.filter((id) => !open.areas[id]);
    this.#draw(closed.length ? [closed.slice(0, 1)] : undefined);
  }

  async #save(form) {
    const text = await this.#ask("export", { form });
    if (text) download(text, form);
  }

  async #ask(type, args) {
    const where = { key: this.#shown.key, panel: this.panelIndex };
    const onDelay = (late) => (this.#notice.textContent = late ? WAITING : "");
    try {
      return await this.#kernel.ask(type, { ...where, ...args }, onDelay);
    } catch (error) {
      this.#notice.textContent = error.message;
      return null;
    }
  }
}
