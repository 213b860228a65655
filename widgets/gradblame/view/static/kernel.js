// Asks Python things. A busy kernel hears late and a dead one never, so askers are told of delay.

export const PATIENCE = 2500;
export const WAITING = "Waiting for the kernel. It is busy with a cell, or it has stopped.";

const GONE = "The kernel has stopped. Run the cells again to go on. The timeline still works.";

export class Kernel {
  #model;
  #pending = new Map();
  onProgress = () => {};

  constructor(model) {
    this.#model = model;
    model.on("msg:custom", this.#receive);
  }

  // `onDelay(true)` is called if the kernel does not hear in time, and `onDelay(false)` once it has.
  ask(type, args = {}, onDelay = () => {}) {
    const id = Math.random().toString(36).slice(2);
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => onDelay(true), PATIENCE);
      this.#pending.set(id, { resolve, reject, timer, onDelay });
      try {
        this.#model.send({ id, type, arguments: args });
      } catch {
        this.#receive({ id, error: GONE });
      }
    });
  }

  // For requests whose answer nobody needs.
  tell(type) {
    return this.ask(type).catch(() => {});
  }

  close() {
    this.#model.off("msg:custom", this.#receive);
  }

  #receive = (message) => {
    if (message.progress) return this.onProgress(JSON.parse(message.progress));
    const request = this.#pending.get(message.id);
    if (!request) return; // another view of the same widget asked
    clearTimeout(request.timer);
    if (message.heard) return request.onDelay(false);
    this.#pending.delete(message.id);
    if (message.error) request.reject(new Error(message.error));
    else request.resolve(JSON.parse(message.result));
  };
}
