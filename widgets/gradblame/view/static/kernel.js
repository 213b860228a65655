// Calls the kernel's side of the widget. A busy kernel answers late, and a dead one never.

const LATE_MS = 2500;
export const WAITING = "Waiting for the kernel. It is busy with a cell, or it has stopped.";
export const GONE = "The kernel has stopped. Run the cells again to go on. The slider still works.";
const ENDINGS = ["restarting", "autorestarting", "terminating", "dead"];

/**
 * @typedef {object} Pending
 * @property {(result: any) => void} resolve
 * @property {(error: Error) => void} reject
 * @property {(late: boolean) => void} onDelay
 * @property {number} timer
 */

export class Kernel {
  #isGone = false;
  /** @type {any} JupyterLab's connection to the kernel */
  #connection;
  /** @type {Map<string, Pending>} */
  #pending = new Map();
  /** @type {(update: py.JobUpdate) => void} */
  onUpdate = () => {};
  onGone = () => {};

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    model.on("msg:custom", this.#receive);
    model.on("comm:close", this.#end);
    this.#connection = model.widget_manager?.kernel;
    this.#connection?.statusChanged?.connect(this.#onStatus);
    this.#connection?.disposed?.connect(this.#end);
  }

  /**
   * @template {keyof py.Calls} Name
   * @param {Name} name
   * @param {Parameters<py.Calls[Name]>[0]} args
   * @param {(late: boolean) => void} onDelay gets true if the kernel is late, and false once it hears
   * @returns {Promise<ReturnType<py.Calls[Name]>>}
   */
  ask(name, args, onDelay = () => {}) {
    const id = Math.random().toString(36).slice(2);
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => onDelay(true), LATE_MS);
      this.#pending.set(id, { resolve, reject, timer, onDelay });
      try {
        if (!this.#isGone) return this.model.send({ id, name, arguments: args });
      } catch {}
      this.#end();
    });
  }

  /**
   * Makes a call whose answer nobody needs.
   * @param {"warm_up" | "cancel"} name
   */
  tell(name) {
    this.ask(name, {}).catch(() => {});
  }

  close() {
    this.model.off("msg:custom", this.#receive);
    this.model.off("comm:close", this.#end);
    this.#connection?.statusChanged?.disconnect(this.#onStatus);
    this.#connection?.disposed?.disconnect(this.#end);
  }

  /** @type {(connection: unknown, status: string) => unknown} */
  #onStatus = (_, status) => ENDINGS.includes(status) && this.#end();

  /** The widget's own half in the kernel is gone for good, also if that kernel starts again. */
  #end = () => {
    if (!this.#isGone) this.onGone();
    this.#isGone = true;
    for (const id of [...this.#pending.keys()]) this.#receive({ id, error: GONE });
  };

  /** @param {KernelMessage} message */
  #receive = (message) => {
    if (message.update) return this.onUpdate(JSON.parse(message.update));
    const request = this.#pending.get(message.id);
    if (!request) return; // another view of the same widget asked
    clearTimeout(request.timer);
    if (message.heard) return request.onDelay(false);
    this.#pending.delete(message.id);
    if (message.result) request.resolve(JSON.parse(message.result));
    else request.reject(new Error(message.error));
  };
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
