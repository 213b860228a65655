// Pans and zooms a drawing. The plain wheel is left to the page.
import { clamp } from "./dom.js";

const READABLE = 0.84;
const SMALLEST = 0.72; // to get the guilty line and its victim into one sight
const EDGE = 12;

export class Camera {
  #frame;
  #world;
  #size = [0, 0];
  #x = 0;
  #y = 0;
  #scale = 1;
  #target = [];
  #moved = false;

  constructor(frame) {
    this.#frame = frame;
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    // Focus makes the browser scroll even a clipped box. Only the camera may move the drawing.
    frame.addEventListener("scroll", () => frame.scrollTo(0, 0));
    // A widget is first laid out after it is rendered, and again whenever its pane is resized.
    new ResizeObserver(() => this.#moved || this.open(this.#target)).observe(frame);
  }

  attach(world, size) {
    this.#world = world;
    this.#size = size;
  }

  // Shows as many of the groups of boxes as can be read, the first for certain.
  open(groups) {
    this.#target = groups;
    this.#moved = false;
    if (!this.#world || !this.#frame.clientWidth) return;
    const whole = this.#whole();
    let area = groups.length ? union(groups[0]) : { ...whole, bottom: 0 };
    for (const group of [...groups.slice(1), [whole]]) {
      const wider = union([area, ...group]);
      if (this.#scaleFor(wider) >= READABLE) area = wider;
    }
    const across = this.#frame.clientWidth / this.#size[0];
    const scale = Math.min(this.#scaleFor(area), across >= READABLE ? across : 1);
    this.#centre(area, clamp(scale, SMALLEST, 1));
  }

  fit() {
    this.#moved = true;
    this.#centre(this.#whole(), Math.min(this.#scaleFor(this.#whole()), 1));
  }

  // Pans no further than it takes to see the area.
  reveal(area) {
    const { clientWidth, clientHeight } = this.#frame;
    const shift = (at, low, high, room) =>
      Math.max(Math.min(at, room - EDGE - high * this.#scale), EDGE - low * this.#scale);
    this.#x = shift(this.#x, area.left, area.right, clientWidth);
    this.#y = shift(this.#y, area.top, area.bottom, clientHeight);
    this.#apply();
  }

  pan(dx, dy) {
    const { clientWidth, clientHeight } = this.#frame;
    const [width, height] = this.#size.map((length) => length * this.#scale);
    this.#moved = true;
    this.#x = clamp(this.#x + dx, 60 - width, clientWidth - 60);
    this.#y = clamp(this.#y + dy, 60 - height, clientHeight - 60);
    this.#apply();
  }

  zoom(factor, x = this.#frame.clientWidth / 2, y = this.#frame.clientHeight / 2) {
    const ratio = clamp(this.#scale * factor, 0.05, 3) / this.#scale;
    this.#scale *= ratio;
    this.pan((this.#x - x) * (ratio - 1), (this.#y - y) * (ratio - 1));
  }

  #whole() {
    return { left: EDGE, top: EDGE, right: this.#size[0] - EDGE, bottom: this.#size[1] - EDGE };
  }

  #scaleFor({ left, top, right, bottom }) {
    const { clientWidth, clientHeight } = this.#frame;
    return Math.min(clientWidth / (right - left + 2 * EDGE), clientHeight / (bottom - top + 2 * EDGE));
  }

  // Centres the area, but shows no empty space while some of the drawing is out of sight.
  #centre(area, scale) {
    const place = (low, high, length, room) =>
      length * scale <= room
        ? (room - length * scale) / 2
        : clamp((room - (low + high) * scale) / 2, room - length * scale, 0);
    this.#scale = scale;
    this.#x = place(area.left, area.right, this.#size[0], this.#frame.clientWidth);
    this.#y = place(area.top, area.bottom, this.#size[1], this.#frame.clientHeight);
    this.#apply();
  }

  #apply() {
    const [x, y, scale, frame] = [this.#x, this.#y, this.#scale, this.#frame];
    this.#world.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    const [width, height] = this.#size.map((length) => (length - EDGE) * scale);
    const beyond = {
      "↑": y < -EDGE * scale - 1,
      "↓": y + height > frame.clientHeight + 1,
      "←": x < -EDGE * scale - 1,
      "→": x + width > frame.clientWidth + 1,
    };
    frame.dataset.more = Object.keys(beyond).filter((side) => beyond[side]).join(" ");
  }

  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.#frame.getBoundingClientRect();
    const factor = Math.exp(-clamp(event.deltaY, -40, 40) / 200);
    this.zoom(factor, event.clientX - left, event.clientY - top);
  }

  #drag(down) {
    if (down.button !== 0) return;
    const [frame, done] = [this.#frame, new AbortController()];
    let last = down;
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === down && Math.hypot(dx, dy) < 4) return;
      frame.setPointerCapture(down.pointerId); // which also keeps the click from the box beneath
      this.pan(dx, dy);
      last = event;
    };
    addEventListener("pointermove", move, { signal: done.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => done.abort(), { signal: done.signal });
    }
  }
}

export function union(areas) {
  const extreme = (pick, side) => pick(...areas.map((area) => area[side]));
  return {
    left: extreme(Math.min, "left"),
    top: extreme(Math.min, "top"),
    right: extreme(Math.max, "right"),
    bottom: extreme(Math.max, "bottom"),
  };
}
