// The graph's side of the frame: the canvas, its slider, its drawer and its tools.
/** @import { CodePane } from "./code.js" */
/** @import { Kernel } from "./kernel.js" */
/** @import { Screen, State } from "./state.js" */
/** @import { Store } from "./store.js" */
/** @import { RunSoFar } from "./timeline.js" */
import { Canvas } from "./canvas.js";
import { gradientChart } from "./chart.js";
import { button, changeDetector, fill, h, showIf } from "./dom.js";
import { Drawer } from "./drawer.js";
import { GraphSearch } from "./graph-search.js";
import { Inspector } from "./inspector.js";
import { messageOf, WAITING } from "./kernel.js";
import { Lanes } from "./lanes.js";
import { LimitsForm } from "./limits.js";
import { ParameterTable } from "./parameters.js";
import { Timeline } from "./timeline.js";

const OFFLINE = "This page was saved without that part. In Jupyter, the report opens every fold.";

export class Explorer {
  #store;
  #kernel;
  #code;
  #limits;
  /** @type {py.View[]} The open one is last. "Fold back" returns to the one before it. */
  #views = [];
  #panelChanged = changeDetector();
  #cardChanged = changeDetector();
  #pageChanged = changeDetector();
  #canvas = new Canvas((id, activated) => this.#pick(id, activated));
  #inspector = new Inspector();
  #lanes = new Lanes((moment) => this.timeline.go(moment));
  #parameters = new ParameterTable((row) => this.#goTo(row));
  #chart = h("div.gb-chart");
  #notice = h("p.gb-notice", { role: "status" });
  #foldBack = button("Fold back", () => this.foldBack(), { class: "gb-fold-back" });
  #toFault = button("", () => this.#canvas.openOn(), {
    title: "Back to where the graph opened ( f )",
  });
  search = new GraphSearch((node) => this.#find(node));
  timeline = new Timeline((run, moment, index) => this.#showMoment(run, moment, index));

  /**
   * @param {Store} store
   * @param {Kernel | null} kernel without one, it uses only what the page holds
   * @param {CodePane} code
   * @param {(() => void) | null} runAgain null where no edit can be run
   */
  constructor(store, kernel, code, runAgain) {
    this.#store = store;
    this.#kernel = kernel;
    this.#code = code;
    const sheets = {
      Details: this.#inspector.element,
      Lanes: this.#lanes.element,
      Parameters: this.#parameters.element,
      Gradients: this.#chart,
    };
    this.#limits = new LimitsForm(store, () => {
      this.closeDrawer();
      runAgain?.();
    });
    this.drawer = new Drawer({ ...sheets, Limits: this.#limits.element });
    const names = Object.keys(sheets)
      .filter((name) => name !== "Gradients" || runAgain || Object.keys(store.state.trials).length)
      .filter((name) => name !== "Parameters" || store.screen.page.parameters.rows.length);
    const { camera } = this.#canvas;
    const tools = h(
      "div.gb-tools.gb-quiet",
      {},
      names.map((name) => this.drawer.buttonFor(name)),
      this.search.element,
      this.#toFault,
      button("Fit", () => camera.fit(), { title: "Show the whole graph ( 0 )" }),
      button("−", () => camera.zoom(0.8), { "aria-label": "Zoom out" }),
      button("+", () => camera.zoom(1.25), { "aria-label": "Zoom in" }),
    );
    const { caption, element: slider } = this.timeline;
    const parts = [
      this.#notice,
      this.#foldBack,
      this.#canvas.element,
      caption,
      slider,
      this.drawer.element,
      tools,
    ];
    this.element = h("div.gb-graph", {}, parts);
  }

  get view() {
    return this.#views[this.#views.length - 1];
  }

  /** @type {(state: State, screen: Screen) => void} */
  draw(_, { page, panel, trial }) {
    if (this.#pageChanged(page)) this.#parameters.show(page.parameters);
    if (this.#cardChanged(trial)) fill(this.#chart, gradientChart(trial?.card));
    if (!this.#panelChanged(panel)) return;
    this.#views = [panel.view];
    this.#toFault.textContent = panel.has_finding ? "Fault" : "Centre";
    this.search.show(panel.names);
    this.#drawView();
  }

  /** @type {(file: string, line: number) => void} */
  pickLine(file, line) {
    const ids = Object.keys(this.view.areas).filter((id) =>
      this.#details(id).lines?.some((one) => one[0] === file && one[1] === line),
    );
    const main = this.view.focus[0]?.find((id) => ids.includes(id)) ?? ids[ids.length - 1];
    this.#inspector.show(this.#details(main).sections);
    this.#canvas.mark(ids);
    this.#canvas.reveal([main]);
    this.#code.mark({ file, line });
  }

  foldBack() {
    const open = this.#views.length > 1 && this.#views.pop();
    if (!open) return;
    const closed = this.view.folds.filter((id) => !open.areas[id]);
    this.#drawView(closed.length ? [closed.slice(0, 1)] : undefined);
  }

  /** @param {py.VerdictCard["needs"]} needs the limit that a message has advised to change */
  showLimits(needs) {
    if (needs) this.drawer.open("Limits");
    else this.drawer.toggle("Limits");
    this.#limits.focus(needs || "time");
  }

  /** Returns whether the drawer was open. */
  closeDrawer() {
    const wasOpen = Boolean(this.drawer.shown);
    this.drawer.open("");
    return wasOpen;
  }

  /** @param {string[][]} [onto] */
  #drawView(onto) {
    const { view } = this;
    const { page, panel } = this.#store.screen;
    this.timeline.show(view.timeline.moments);
    this.#lanes.show(view.timeline);
    this.#inspector.showOverview(page, panel, view);
    this.#notice.textContent = view.note;
    showIf(this.#foldBack, this.#views.length > 1);
    this.#canvas.draw(view, onto);
    this.#code.link(Object.keys(view.areas).flatMap((id) => this.#details(id).lines ?? []));
  }

  /** @param {string} id */
  #details(id) {
    return this.view.details[id] ?? this.#store.screen.panel.view.details[id];
  }

  /** @type {(id: string, activated: boolean) => void} */
  #pick(id, activated) {
    if (activated && this.view.folds.includes(id)) return void this.#unfold(id);
    const details = this.#details(id) ?? this.#details(id.split(">")[0]);
    this.#inspector.show(details.sections);
    this.drawer.open("Details");
    this.#canvas.mark([id]);
    this.#canvas.reveal([id]);
    this.#code.mark(details.site);
  }

  /** @type {(run: RunSoFar | null, moment: py.Moment | null, index: number) => void} */
  #showMoment(run, moment, index) {
    this.#canvas.showMoment(run);
    this.#canvas.mark([]);
    this.#lanes.mark(index);
    this.#code.mark(moment?.site);
    if (moment) this.#canvas.reveal(moment.active?.slice(0, 1) ?? []);
    else this.#canvas.openOn();
  }

  /** @param {string} fold */
  async #unfold(fold) {
    const old = this.view;
    const view = this.#kernel
      ? await this.#ask([...old.opened, fold], old.revealed)
      : this.#store.screen.panel.unfolded[fold];
    if (!this.#kernel && !view) this.#notice.textContent = OFFLINE;
    if (!view || this.view !== old) return;
    const fresh = Object.keys(view.areas).filter((id) => !old.areas[id]);
    fresh.sort((one, other) => view.areas[one][1] - view.areas[other][1]);
    this.#views.push(view);
    this.#drawView(fresh.map((id) => [id]));
  }

  /** @param {py.SheetRow} row */
  async #goTo({ panel, node, site }) {
    if (panel !== null) this.#store.openPanel(panel);
    if (node !== null) this.#canvas.mark([(await this.#uncover(node)) ?? ""]);
    else if (panel !== null) this.#canvas.openOn();
    this.#code.mark(site);
  }

  /** @param {number} node */
  async #find(node) {
    const box = await this.#uncover(node);
    if (box === undefined) return;
    this.#pick(box, false);
    this.#canvas.focus(box);
  }

  /**
   * Opens the folds around a node, moves to it, and returns its box.
   * @param {number} node
   */
  async #uncover(node) {
    /** @param {py.View} view */
    const boxIn = ({ spans }) => spans.findLast(([first]) => first <= node)?.[1] ?? "";
    const { unfolded } = this.#store.screen.panel;
    const old = this.view;
    const folded = this.#kernel && old.folds.includes(boxIn(old));
    let view = folded ? await this.#ask(old.opened, [...old.revealed, node]) : old;
    if (!view || this.view !== old) return;
    while (unfolded[boxIn(view)]) view = unfolded[boxIn(view)];
    if (view !== old) this.#views.push(view);
    this.#drawView([[boxIn(view)]]);
    return boxIn(view);
  }

  /** @type {(opened: string[], revealed: number[]) => Promise<py.View | undefined>} */
  async #ask(opened, revealed) {
    /** @param {boolean} late */
    const onDelay = (late) => {
      this.#notice.textContent = late ? WAITING : "";
    };
    try {
      return await this.#kernel?.ask(
        "view",
        { choice: this.#store.choice, opened, revealed },
        onDelay,
      );
    } catch (error) {
      this.#notice.textContent = messageOf(error);
    }
  }
}
