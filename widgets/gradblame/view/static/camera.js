// Pans and zooms a drawing in its pane.
/** @import { Drawing, Placement } from "./framing.js" */
import { clamp } from "./dom.js";
import { centred, clearOfBoxes, opening, scaleToFit, visibility, wholeOf } from "./framing.js";
import { followGestures } from "./gestures.js";

const FONT_SIZE = 13;
const LARGEST = 1.1;
const KEPT_IN_SIGHT = 60;

export class Camera {
  #pane;
  #onMove;
  /** @type {Drawing} */
  #drawing = { size: { width: 0, height: 0 }, boxes: [] };
  /** @type {Placement} */
  #at = { x: 0, y: 0, scale: 1 };
  /**
   * Gives the position for the pane's present size. It is null once the user has moved the camera.
   * @type {(() => Placement) | null}
   */
  #aim = null;

  /**
   * @param {HTMLElement} pane
   * @param {(at: Placement) => void} onMove
   */
  constructor(pane, onMove) {
    this.#pane = pane;
    this.#onMove = onMove;
    followGestures(pane, this);
    // Focus makes the browser scroll even a clipped box. Only the camera may move the drawing.
    pane.addEventListener("scroll", () => pane.scrollTo(0, 0));
    // A widget is first laid out after it is rendered, and again whenever its pane is resized.
    new ResizeObserver(() => this.#follow(this.#aim)).observe(pane);
  }

  /** @type {(drawing: Drawing, groups: Area[][]) => void} */
  open(drawing, groups) {
    this.#drawing = drawing;
    this.#follow(() => {
      const [{ width, height }, unit] = [this.#size, this.#unit];
      const pane = { width: width / unit, height: height / unit };
      const { x, y, scale } = opening(drawing, groups, pane, LARGEST);
      return { x: x * unit, y: y * unit, scale: scale * unit };
    });
  }

  fit() {
    const whole = wholeOf(this.#drawing.size);
    this.#follow(() =>
      centred(
        this.#drawing,
        whole,
        this.#size,
        Math.min(scaleToFit(whole, this.#size), LARGEST * this.#unit),
      ),
    );
  }

  /**
   * Keeps the area in sight, and moves only if it has to.
   * @param {Area} area
   */
  reveal(area) {
    this.#follow(() => {
      if (visibility(area, this.#at, this.#size) === "inside") return this.#at;
      const scale = Math.min(this.#at.scale, scaleToFit(area, this.#size));
      return clearOfBoxes(this.#drawing, area, this.#size, scale);
    });
  }

  /** @type {(dx: number, dy: number, scale?: number) => void} */
  pan(dx, dy, scale = this.#at.scale) {
    const [{ width, height }, pane] = [this.#drawing.size, this.#size];
    this.#at = {
      x: clamp(this.#at.x + dx, KEPT_IN_SIGHT - width * scale, pane.width - KEPT_IN_SIGHT),
      y: clamp(this.#at.y + dy, KEPT_IN_SIGHT - height * scale, pane.height - KEPT_IN_SIGHT),
      scale,
    };
    this.#follow(null);
  }

  /** @type {(factor: number, around?: Point) => void} */
  zoom(factor, around = { x: this.#size.width / 2, y: this.#size.height / 2 }) {
    const { x, y, scale } = this.#at;
    const ratio = clamp(scale * factor, 0.05, 3) / scale;
    this.pan((x - around.x) * (ratio - 1), (y - around.y) * (ratio - 1), scale * ratio);
  }

  get #size() {
    return { width: this.#pane.clientWidth, height: this.#pane.clientHeight };
  }

  /** How much the widget's text is enlarged, as in a full window. The graph's grows with it. */
  get #unit() {
    return Math.max(Number.parseFloat(getComputedStyle(this.#pane).fontSize) / FONT_SIZE, 1);
  }

  /** @param {(() => Placement) | null} aim */
  #follow(aim) {
    const pane = this.#size;
    this.#aim = aim;
    if (!pane.width || !pane.height || !this.#drawing.boxes.length) return;
    this.#at = aim?.() ?? this.#at;
    const at = this.#at;
    const { boxes } = this.#drawing;
    const beyond = {
      "↑": boxes.some(({ top }) => at.y + top * at.scale < 0),
      "↓": boxes.some(({ bottom }) => at.y + bottom * at.scale > pane.height),
      "←": boxes.some(({ left }) => at.x + left * at.scale < 0),
      "→": boxes.some(({ right }) => at.x + right * at.scale > pane.width),
    };
    this.#pane.dataset.more = Object.entries(beyond)
      .flatMap(([side, more]) => (more ? side : []))
      .join(" ");
    this.#onMove(at);
  }
}
