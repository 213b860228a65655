// Runs trials and searches in the kernel, one at a time, and puts their results into the state.
/** @import { Kernel } from "./kernel.js" */
/** @import { Job, State } from "./state.js" */
/** @import { Store } from "./store.js" */
import { GONE, messageOf } from "./kernel.js";
import { graphKey, isEmpty, keyOf, moveTo, same } from "./state.js";

export class Trials {
  #store;
  #kernel;
  /** Counts the jobs, so that one that was ended can tell. */
  #turn = 0;
  /** @type {Set<string>} */
  #requested = new Set();

  /**
   * @param {Store} store
   * @param {Kernel} kernel
   */
  constructor(store, kernel) {
    this.#store = store;
    this.#kernel = kernel;
    kernel.onUpdate = ({ search, running, line }) => {
      const { job } = store.state;
      if (job)
        store.update({ ...(search && this.#withSearch(search)), job: { ...job, running, line } });
    };
    kernel.onGone = () => store.update({ isKernelGone: true, job: null, message: GONE });
    store.listen((_, { awaitsGraphs }) => awaitsGraphs && this.#loadGraphs());
  }

  /** Fetches what the kernel judged before the page was reloaded. */
  async recall() {
    const known = await this.#kernel.ask("recall", {}).catch(() => null);
    if (!known?.trials.length && !known?.search) return;
    const search = known.search && !this.#store.state.search ? this.#withSearch(known.search) : {};
    this.#store.update({ ...search, trials: this.#withTrials(known.trials) });
  }

  /**
   * Shows an edit, and runs it unless its verdict is known.
   * @param {Texts} edit
   */
  choose(edit) {
    this.#store.update(moveTo(this.#store.state, edit));
    const { job, search } = this.#store.state;
    const comesUp = job && !job.edit && search?.fixes.some((fix) => same(fix.edit, edit));
    const { trial, isOnTrial } = this.#store.screen;
    if (!trial && !isOnTrial && !comesUp) this.apply();
  }

  /** Runs the edit on show. */
  async apply() {
    const { edit, panel, limits } = this.#store.state;
    if (isEmpty(edit))
      return this.#store.update({ message: "Change the code first: click it and type." });
    /** @type {<T>(table: Record<string, T>) => Record<string, T>} */
    const without = (table) =>
      Object.fromEntries(Object.entries(table).filter(([key]) => !key.endsWith(keyOf(edit))));
    this.#store.update(moveTo(this.#store.state, edit));
    await this.#run({ edit }, async (onDelay) => {
      const trial = await this.#kernel.ask("apply", { edit, limits }, onDelay);
      if (!trial) return () => ({ message: "Cancelled." });
      const drawn = trial.drawable
        ? await this.#kernel.ask("graphs", { edit, panel }, onDelay)
        : null;
      return (state) => ({
        trials: this.#withTrials([trial]),
        graphs: { ...without(state.graphs), [graphKey(edit, panel)]: drawn },
      });
    });
  }

  /** Searches for fixes, and then shows the best one, unless the learner has moved on. */
  async find() {
    const { edit, limits } = this.#store.state;
    await this.#run({ edit: null }, async (onDelay) => {
      this.#store.update({ search: null });
      const search = await this.#kernel.ask("find", { limits }, onDelay);
      const best = search.fixes.find((fix) => fix.trial?.card.recommended);
      return (state) => ({
        ...(best && state.job && state.edit === edit ? moveTo(state, best.edit) : {}),
        ...this.#withSearch(search),
      });
    });
  }

  cancel() {
    const line = this.#store.state.job?.line;
    this.#kernel.tell("cancel");
    this.#store.update({ job: null, message: line ? `Cancelled at ${line}.` : "Cancelled." });
  }

  /**
   * Ends the job before, and runs this one. `work` gives the change of state to make at its end.
   * @param {Job} job
   * @param {(onDelay: (late: boolean) => void) => Promise<(state: State) => Partial<State>>} work
   */
  async #run(job, work) {
    const [store, turn] = [this.#store, ++this.#turn];
    const isCurrent = () => turn === this.#turn && store.state.job;
    /** @param {boolean} unheard */
    const onDelay = (unheard) => {
      const current = isCurrent();
      if (current) store.update({ job: { ...current, unheard } });
    };
    store.update({ job, message: "" });
    try {
      await this.#kernel.ask("cancel", {}, onDelay);
      if (!isCurrent()) return;
      const outcome = await work(onDelay);
      // A cancelled search keeps what it has judged. A cancelled trial leaves nothing.
      if (isCurrent()) store.update({ ...outcome(store.state), job: null });
      else if (!job.edit && store.state.job?.edit !== null)
        store.update(outcome({ ...store.state, job: null }));
    } catch (error) {
      if (isCurrent()) store.update({ job: null, message: messageOf(error) });
    }
  }

  async #loadGraphs() {
    const { edit, panel } = this.#store.state;
    const key = graphKey(edit, panel);
    if (this.#requested.has(key)) return;
    this.#requested.add(key);
    const drawn = await this.#kernel.ask("graphs", { edit, panel }).catch((error) => {
      this.#store.update({ message: messageOf(error) });
      return null;
    });
    this.#store.update({ graphs: { ...this.#store.state.graphs, [key]: drawn } });
    this.#requested.delete(key);
  }

  /** @type {(search: py.FixSearch) => Partial<State>} */
  #withSearch(search) {
    const originals = { ...this.#store.state.originals, ...search.originals };
    return {
      search,
      originals,
      trials: this.#withTrials(search.fixes.flatMap((fix) => fix.trial ?? [])),
    };
  }

  /** @param {py.TriedEdit[]} trials */
  #withTrials(trials) {
    return {
      ...this.#store.state.trials,
      ...Object.fromEntries(trials.map((one) => [keyOf(one.edit), one])),
    };
  }
}
