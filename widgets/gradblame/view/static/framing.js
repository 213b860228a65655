// Chooses a camera position that shows an area of a drawing and cuts through few of its boxes.
import { clamp } from "./dom.js";

const MARGIN = 6;
/** All text in a drawing is 12 px, so at this scale it is 11 px. */
const READABLE = 0.92;

/** @typedef {Point & {scale: number}} Placement A drawing's offset in its pane, and its scale. */
/** @typedef {{width: number, height: number}} Size */
/** @typedef {{size: Size, boxes: Area[]}} Drawing */

/** @type {(areas: Area[]) => Area} */
export function union(areas) {
  return {
    left: Math.min(...areas.map(({ left }) => left)),
    top: Math.min(...areas.map(({ top }) => top)),
    right: Math.max(...areas.map(({ right }) => right)),
    bottom: Math.max(...areas.map(({ bottom }) => bottom)),
  };
}

/** @param {Size} size */
export const wholeOf = ({ width, height }) => ({
  left: 8,
  top: 4,
  right: width - 8,
  bottom: height - 8,
});

/** @type {(area: Area, pane: Size) => number} */
export function scaleToFit({ left, top, right, bottom }, pane) {
  return Math.min(
    (pane.width - 2 * MARGIN) / (right - left),
    (pane.height - 2 * MARGIN) / (bottom - top),
  );
}

/** @type {(box: Area, at: Placement, pane: Size) => "inside" | "cut" | "outside"} */
export function visibility(box, { x, y, scale }, { width, height }) {
  const [left, right] = [x + box.left * scale, x + box.right * scale];
  const [top, bottom] = [y + box.top * scale, y + box.bottom * scale];
  if (left >= 0 && top >= 0 && right <= width && bottom <= height) return "inside";
  return right <= 0 || bottom <= 0 || left >= width || top >= height ? "outside" : "cut";
}

/**
 * Returns the opening position: the whole drawing if it can be read, or else as many of the
 * groups of boxes as can be. `largest` is the scale that it never exceeds.
 * @type {(drawing: Drawing, groups: Area[][], pane: Size, largest: number) => Placement}
 */
export function opening(drawing, groups, pane, largest) {
  const whole = wholeOf(drawing.size);
  if (scaleToFit(whole, pane) >= READABLE) {
    return centred(drawing, whole, pane, Math.min(scaleToFit(whole, pane), largest));
  }
  const [first = drawing.boxes.slice(0, 1), ...others] = groups;
  // In a very small pane, even the first group may not fit.
  let area = first[0] ?? whole;
  for (const more of [...first.map((box) => [box]), ...others]) {
    if (scaleToFit(union([area, ...more]), pane) >= READABLE) area = union([area, ...more]);
  }
  return clearOfBoxes(drawing, area, pane, READABLE);
}

/**
 * Centres the area, but shows no empty space while some of the drawing is out of sight.
 * @type {(drawing: Drawing, area: Area, pane: Size, scale: number) => Placement}
 */
export function centred({ size }, area, pane, scale) {
  /** @type {(low: number, high: number, length: number, room: number) => number} */
  const place = (low, high, length, room) =>
    length * scale <= room
      ? (room - length * scale) / 2
      : clamp((room - (low + high) * scale) / 2, room - length * scale, 0);
  return {
    x: place(area.left, area.right, size.width, pane.width),
    y: place(area.top, area.bottom, size.height, pane.height),
    scale,
  };
}

/**
 * Returns the position near the area's centre that cuts the fewest boxes and still shows the area.
 * @type {(drawing: Drawing, area: Area, pane: Size, scale: number) => Placement}
 */
export function clearOfBoxes(drawing, area, pane, scale) {
  const start = centred(drawing, area, pane, scale);
  const reach = { width: 3 * pane.width, height: 3 * pane.height };
  const shifted = { x: start.x + pane.width, y: start.y + pane.height, scale };
  const near = drawing.boxes.filter((box) => visibility(box, shifted, reach) !== "outside");
  const cut = near.filter((box) => visibility(box, start, pane) === "cut");
  // Each cut box suggests two shifts on each axis: to take it in, and to leave it out.
  /** @type {(at: number, low: keyof Area, high: keyof Area, room: number) => number[]} */
  const offsets = (at, low, high, room) => [
    at,
    ...cut.flatMap((box) => [
      2 - box[low] * scale,
      -box[high] * scale - 1,
      room - 2 - box[high] * scale,
      room + 1 - box[low] * scale,
    ]),
  ];
  let best = { at: start, cost: Infinity };
  for (const x of offsets(start.x, "left", "right", pane.width)) {
    for (const y of offsets(start.y, "top", "bottom", pane.height)) {
      const at = { x, y, scale };
      if (visibility(area, at, pane) !== "inside") continue;
      const seen = near.map((box) => visibility(box, at, pane));
      const count = (/** @type {string} */ how) => seen.filter((one) => one === how).length;
      const cost = 60 * count("cut") - 30 * count("inside") + Math.hypot(x - start.x, y - start.y);
      if (cost < best.cost) best = { at, cost };
    }
  }
  return best.at;
}
