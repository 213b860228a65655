// The widget's one state, and what it puts on the screen. Nothing here touches the DOM.
//
// An edit is the new text of each file that it changes. Verdicts and graphs are stored under the
// edit that they belong to, so a text can only ever be shown with its own.

/**
 * @typedef {object} State
 * @property {string} id the same for every view of one widget
 * @property {py.Page} page the run of the original code
 * @property {Texts} originals each file that may be edited, as it ran
 * @property {Texts} edit the edit on show; empty for the original code
 * @property {Texts[]} past what Undo goes back to
 * @property {Texts[]} future what Redo goes on to
 * @property {Texts[]} typed the learner's own edits
 * @property {boolean} typing whether the next keystroke goes on with the last of `typed`
 * @property {Texts} placed what Use this has put into the notebook's cells and into files
 * @property {py.Advice | null} advice the steps after it, while that edit is on show
 * @property {boolean} hasRunSteps
 * @property {boolean} isKernelGone
 * @property {Record<string, py.TriedEdit>} trials by `keyOf`
 * @property {string[]} unseen the keys of recorded verdicts that the learner has not asked for yet
 * @property {Record<string, py.EditGraphs | null>} graphs by `graphKey`; null if there are none
 * @property {boolean} before whether the learner has asked for the graph before the edit
 * @property {number} panel which finding or graph of the original run is open
 * @property {number} afterPanel the same for the edited run
 * @property {py.FixSearch | null} search
 * @property {Job | null} job
 * @property {py.Limits} limits
 * @property {string} message the outcome of the last action
 */

/**
 * @typedef {object} Job A trial or a search that the kernel is running.
 * @property {Texts | null} edit the edit that is on trial; null for a search
 * @property {boolean} [unheard] whether the kernel is late to acknowledge it
 * @property {string} [running] what the trial is doing now
 * @property {string} [line] the user's line that it is running
 */

/** @type {(id: string, page: py.Page, offer: py.Offer | null) => State} */
export function initialState(id, page, offer) {
  return {
    id,
    page,
    originals: offer?.texts ?? {},
    edit: {},
    past: [],
    future: [],
    typed: [],
    typing: false,
    placed: {},
    advice: null,
    hasRunSteps: false,
    isKernelGone: false,
    trials: {},
    unseen: [],
    graphs: {},
    before: false,
    panel: 0,
    afterPanel: 0,
    search: null,
    job: null,
    limits: offer?.limits ?? {
      time: null,
      memory_mb: 0,
      allow_commands: false,
      allow_network: false,
      whole: false,
      allow_effects: false,
    },
    message: "",
  };
}

/**
 * Returns the state of a widget without a kernel. It holds every verdict and graph from the start.
 * @type {(saved: py.SavedPage) => State}
 */
export function savedState({ pages, originals, edits, panel, side, file }) {
  const state = initialState("", pages[0], null);
  for (const { texts: edit, card, graphs } of edits) {
    if (card)
      state.trials[keyOf(edit)] = {
        edit,
        card,
        drawable: false,
        cells: {},
        replaced: {},
        files: [],
      };
    for (const [index, [before, after]] of graphs.entries())
      state.graphs[graphKey(edit, index)] = { before: pages[before], after: pages[after] };
  }
  const edit = (!file && edits[0]?.texts) || {};
  const unseen = file ? Object.keys(state.trials) : [];
  return { ...state, originals, edit, unseen, panel, afterPanel: panel, before: side === "before" };
}

/** @param {Texts} edit */
export const keyOf = (edit) => JSON.stringify(Object.entries(edit).sort());

/** @type {(edit: Texts, panel: number) => string} */
export const graphKey = (edit, panel) => panel + keyOf(edit);

/** @type {(one: Texts, other: Texts) => boolean} */
export const same = (one, other) => keyOf(one) === keyOf(other);

/** @param {Texts} edit */
export const isEmpty = (edit) => !Object.keys(edit).length;

/** @param {string} file */
export const isCell = (file) => /^cell \d+$/.test(file);

/**
 * Returns the verdict and the graph that go with the text on show.
 * @param {State} state
 */
export function screenOf(state) {
  /** @type {py.TriedEdit | undefined} */
  const trial = state.trials[keyOf(state.edit)];
  const graphs = trial && state.graphs[graphKey(state.edit, state.panel)];
  const isAfter = Boolean(graphs) && !state.before;
  const page = graphs ? graphs[isAfter ? "after" : "before"] : state.page;
  const panelIndex = isAfter ? state.afterPanel : state.panel;
  return {
    trial,
    page,
    panelIndex,
    panel: page.panels[panelIndex],
    isAfter,
    isEdited: !isEmpty(state.edit),
    isOnTrial: Boolean(state.job?.edit && same(state.job.edit, state.edit)),
    hasBothGraphs: Boolean(graphs),
    canCompare: Boolean(graphs && graphs.before !== graphs.after),
    awaitsGraphs: Boolean(trial?.drawable) && graphs === undefined,
  };
}

/** @typedef {ReturnType<typeof screenOf>} Screen */

/**
 * Returns the words before the title that say which run and which iteration the graph is from.
 * @param {Screen} screen
 */
export function whenOf({ isEdited, isAfter, panel: { iteration } }) {
  if (!isEdited) return "";
  return `${isAfter ? "After" : "Before"} the edit${iteration ? `, iteration ${iteration}` : ""}: `;
}

const NEW_TEXT = { typing: false, before: false, afterPanel: 0, message: "", advice: null };

/** @type {(state: State, edit: Texts) => Partial<State>} */
export function moveTo(state, edit) {
  if (same(edit, state.edit)) return NEW_TEXT;
  const unseen = state.unseen.filter((key) => key !== keyOf(edit));
  return { ...NEW_TEXT, edit, unseen, past: [...state.past, state.edit], future: [] };
}

/**
 * Records a keystroke. Keystrokes in a row make one of the learner's edits, and one step of Undo.
 * @type {(state: State, file: string, text: string) => Partial<State>}
 */
export function type(state, file, text) {
  const edit = { ...state.edit, [file]: text };
  if (text === state.originals[file]) delete edit[file];
  const step = state.typing ? { ...NEW_TEXT, edit } : moveTo(state, edit);
  const earlier = state.typing ? state.typed.slice(0, -1) : state.typed;
  return { ...step, typing: true, typed: [...earlier, edit] };
}

/** @type {(state: State) => Partial<State>} */
export function undo({ edit, past, future }) {
  const previous = past.at(-1);
  if (!previous) return {};
  return { ...NEW_TEXT, edit: previous, past: past.slice(0, -1), future: [edit, ...future] };
}

/** @type {(state: State) => Partial<State>} */
export function redo({ edit, past, future: [next, ...future] }) {
  return next ? { ...NEW_TEXT, edit: next, past: [...past, edit], future } : {};
}

/**
 * Returns the learner's edits without repeats, and without those that change nothing.
 * @param {State} state
 */
export function ownEdits({ typed }) {
  return [...new Map(typed.map((edit) => [keyOf(edit), edit])).values()].filter(
    (one) => !isEmpty(one),
  );
}
