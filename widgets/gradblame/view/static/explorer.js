// The graph's side of the frame: the canvas, its slider, its drawer and its tools.
/** @import { CodePane } from "./code.js" */
/** @import { Kernel } from "./kernel.js" */
/** @import { Screen, State } from "./state.js" */
/** @import { Store } from "./store.js" */
/** @import { RunSoFar } from "./timeline.js" */
import { Canvas } from "./canvas.js";
import { gradientChart } from "./chart.js";
import { aria, button, changeDetector, fill, h, showIf } from "./dom.js";
import { Drawer } from "./drawer.js";
import { GraphSearch } from "./graph-search.js";
import { Inspector } from "./inspector.js";
import { messageOf, WAITING } from "./kernel.js";
import { LimitsForm } from "./limits.js";
import { ParameterTable } from "./parameters.js";
import { Timeline } from "./timeline.js";

const OFFLINE = "This page does not hold the inside of that fold. In Jupyter, every fold opens.";

export class Explorer {
  #store;
  #kernel;
  #code;
  #limits;
  /** @type {py.View[]} The open one is last. "Fold back" returns to the one before it. */
  #views = [];
  /** Whether the learner has asked for the whole graph in place of its story. */
  #wantsWhole = false;
  /** @type {py.Picture | undefined} */
  #picture;
  #panelChanged = changeDetector();
  #cardChanged = changeDetector();
  #pageChanged = changeDetector();
  #canvas = new Canvas((id, activated) => this.#pick(id, activated));
  #inspector = new Inspector();
  #parameters = new ParameterTable((row) => this.#goTo(row));
  #chart = h("div.gb-chart");
  #notice = h("p.gb-notice", { role: "status" });
  #foldBack = button("Fold back", () => this.foldBack());
  #toFault = button("", () => this.toFault(), { title: "Back to how the graph opened ( f )" });
  #whole = button("Whole graph", () => this.showWhole(!this.#isWhole), {
    title: "Every operation, with what it saved",
  });
  #zoomTools = h("div.gb-tools.gb-zoom.gb-quiet");
  #gradients;
  search = new GraphSearch((node) => this.#find(node));
  timeline = new Timeline((run, moment) => this.#showMoment(run, moment));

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
      Parameters: this.#parameters.element,
      Gradients: this.#chart,
    };
    this.#limits = new LimitsForm(store, () => {
      this.closeDrawer();
      runAgain?.();
    });
    this.drawer = new Drawer({ ...sheets, Limits: this.#limits.element });
    this.#gradients = this.drawer.buttonFor("Gradients");
    const tools = h(
      "div.gb-tools.gb-quiet",
      {},
      this.#whole,
      this.drawer.buttonFor("Details"),
      store.screen.page.parameters.rows.length && this.drawer.buttonFor("Parameters"),
      this.#gradients,
    );
    const { camera } = this.#canvas;
    this.#zoomTools.append(
      this.search.element,
      this.#foldBack,
      this.#toFault,
      button("Fit", () => camera.fit(), { title: "Show the whole graph ( 0 )" }),
      button("−", () => camera.zoom(0.8), { "aria-label": "Zoom out" }),
      button("+", () => camera.zoom(1.25), { "aria-label": "Zoom in" }),
    );
    const { caption, element: slider } = this.timeline;
    const parts = [
      this.#notice,
      this.#zoomTools,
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

  get #isWhole() {
    return this.#picture === this.view.whole;
  }

  /** @param {boolean} whole */
  showWhole(whole) {
    if (!whole) return this.toFault();
    this.#wantsWhole = true;
    this.#drawPicture();
  }

  /** Goes back to how the graph opened: the story, at the end of the run. */
  toFault() {
    this.#wantsWhole = false;
    this.#views.length = 1;
    this.#drawView();
  }

  /** @type {(state: State, screen: Screen) => void} */
  draw(_, { page, panel, trial }) {
    if (this.#pageChanged(page)) this.#parameters.show(page.parameters);
    if (this.#cardChanged(trial)) fill(this.#chart, gradientChart(trial?.card));
    showIf(this.#gradients, trial || this.drawer.shown === "Gradients");
    if (!this.#panelChanged(panel)) return;
    this.#views = [panel.view];
    this.#toFault.textContent = panel.has_finding ? "Fault" : "Centre";
    this.search.show(panel.names);
    this.#drawView();
  }

  /** @type {(file: string, line: number) => void} */
  pickLine(file, line) {
    const ids = Object.keys(this.view.whole.areas).filter((id) =>
      this.#details(id).lines?.some((one) => one[0] === file && one[1] === line),
    );
    const first = this.#picture?.focus.flat().find((id) => ids.includes(id));
    const main = first ?? ids[ids.length - 1];
    this.#inspector.show(this.#details(main).sections);
    this.#canvas.mark(ids);
    this.#canvas.reveal([main]);
    this.#code.mark({ file, line });
  }

  foldBack() {
    const open = this.#views.length > 1 && this.#views.pop();
    if (!open) return;
    const closed = this.view.folds.filter((id) => !open.whole.areas[id]);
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
    const { page, panel, trial } = this.#store.screen;
    this.timeline.show(view.timeline.moments);
    // Until there is a verdict, the notes stand in its box.
    this.#inspector.showOverview(panel, view, trial ? [...panel.notes, ...page.notes] : []);
    this.#notice.textContent = view.note;
    showIf(this.#foldBack, this.#views.length > 1);
    this.#picture = undefined;
    this.#drawPicture(onto);
    this.#code.link(Object.keys(view.whole.areas).flatMap((id) => this.#details(id).lines ?? []));
  }

  /**
   * Draws the story, unless the learner has asked for more or the slider is replaying the run.
   * @param {string[][]} [onto] boxes of the whole graph to open on
   */
  #drawPicture(onto) {
    const { story, whole, timeline } = this.view;
    this.#wantsWhole ||= Boolean(onto);
    const picture = (!this.#wantsWhole && !this.timeline.isReplaying && story) || whole;
    if (picture === this.#picture) return;
    this.#picture = picture;
    showIf(this.#whole, this.#views[0].story);
    aria(this.#whole, "pressed", this.#isWhole);
    showIf(this.#zoomTools, this.#isWhole);
    this.element.style.setProperty("--story-height", `${story?.size[1] ?? 0}px`);
    this.element.dataset.shows = this.#isWhole ? "whole" : "story";
    this.#canvas.draw(picture, timeline.moments, onto);
  }

  /** @param {string} id */
  #details(id) {
    return this.view.details[id] ?? this.#store.screen.panel.view.details[id];
  }

  /** @type {(id: string, activated: boolean) => void} */
  #pick(id, activated) {
    if (activated && this.view.folds.includes(id)) return void this.#unfold(id);
    const folded = this.#picture?.folded[id];
    if (folded) return void (activated && this.#drawPicture(folded.map((box) => [box])));
    const details = this.#details(id) ?? this.#details(id.split(">")[0]);
    this.#inspector.show(details.sections);
    this.drawer.open("Details");
    this.#canvas.mark([id]);
    this.#canvas.reveal([id]);
    this.#code.mark(details.site);
  }

  /** @type {(run: RunSoFar | null, moment: py.Moment | null) => void} */
  #showMoment(run, moment) {
    this.#drawPicture();
    this.#canvas.showMoment(run);
    this.#canvas.mark([]);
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
    const fresh = Object.keys(view.whole.areas).filter((id) => !old.whole.areas[id]);
    fresh.sort((one, other) => view.whole.areas[one][1] - view.whole.areas[other][1]);
    this.#views.push(view);
    this.#drawView(fresh.map((id) => [id]));
  }

  /** @param {py.SheetRow} row */
  async #goTo({ panel, node, site }) {
    if (panel !== null) this.#store.openPanel(panel);
    if (node !== null) this.#canvas.mark([(await this.#uncover(node)) ?? ""]);
    else if (panel !== null) this.toFault();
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
