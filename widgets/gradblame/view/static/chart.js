// Each network's gradient under the edit, beside the reference's.
import { h } from "./dom.js";

const MOST_BARS = 8;

export function gradientChart(comparisons) {
  const gradients = comparisons.filter(({ quantity }) => quantity === "gradient");
  if (!gradients.length) return null;
  const key = (side, text) => h("span", {}, h("span.gb-bar", { "data-side": side }), text);
  return h(
    "div.gb-chart",
    {},
    h("p.gb-chart-key", {}, "Gradient size at each step", key("reference", "reference"), key("edit", "this edit")),
    h("div.gb-networks", {}, gradients.map(network)),
  );
}

function network(comparison) {
  const { network: name, outcome, reference_norms: reference, edit_norms: edit } = comparison;
  const steps = Math.min(Math.max(reference.length, edit.length, 1), MOST_BARS);
  const shown = [...reference.slice(0, steps), ...edit.slice(0, steps)];
  const tallest = Math.max(...shown.filter(Number.isFinite), Number.MIN_VALUE);
  const bar = (side, norm) => {
    if (!norm) return h("span.gb-no-bar", { title: `${side}: ${norm === null ? "not finite" : "none"}` }, "×");
    const element = h("span.gb-bar", { "data-side": side, title: `${side}: ${figure(norm)}` });
    element.style.height = `${Math.max((100 * norm) / tallest, 3)}%`;
    return element;
  };
  const pairs = Array.from({ length: steps }, (_, step) =>
    h("span.gb-pair", {}, bar("reference", reference[step]), bar("edit", edit[step])),
  );
  const listed = (norms) => norms.slice(0, steps).map(figure).join(", ") || "none";
  const spoken = `Gradient norms of ${name}. Reference: ${listed(reference)}. This edit: ${listed(edit)}.`;
  return h(
    "div.gb-network",
    { "data-outcome": outcome },
    h("code", {}, name),
    h("div.gb-bars", { role: "img", "aria-label": spoken }, pairs),
    h("span.gb-outcome", {}, summary(comparison)),
  );
}

function summary({ outcome, difference, edit_norms: edit }) {
  if (outcome === "same") return "✓ the same";
  if (outcome === "new") return "+ now gets a gradient";
  if (outcome === "missing") return edit.some(Boolean) ? "✕ lost some gradient" : "✕ stopped learning";
  return difference == null ? "≠ differs" : `≠ differs by ${figure(100 * difference)}%`;
}

function figure(value) {
  return value == null ? "not finite" : value.toLocaleString("en", { maximumSignificantDigits: 2 });
}
