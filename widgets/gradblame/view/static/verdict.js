// A judgement: the verdict and its reason, then the diff and the gradients as evidence.
import { gradientChart } from "./chart.js";
import { badge, h, prose } from "./dom.js";

export function verdictCard(judgement) {
  const { verdict, reason, error, diff, comparisons } = judgement;
  return h(
    "div.gb-verdict",
    { "data-verdict": verdict },
    h("p.gb-reason", {}, badge(verdict), h("span", {}, prose(reason))),
    h("div.gb-evidence", {}, diff && diffBlock(diff), gradientChart(comparisons)),
    error && h("pre.gb-error", { tabindex: 0 }, error.trimEnd()),
    smallPrint(judgement),
  );
}

export function smallPrint({ notes, replayed }) {
  const cells = replayed.length ? [`Replayed: ${replayed.join(", ")}.`] : [];
  const text = [...cells, ...notes].join(" ");
  return text && h("p.gb-hint", {}, prose(text));
}

export function diffBlock(diff) {
  const lines = diff.trimEnd().split("\n");
  const rows = lines.flatMap((line, index) => {
    if (line.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ")) return [];
    if (line.startsWith("+++ ") && lines[index - 1]?.startsWith("--- ")) {
      return h("div", { "data-change": "file" }, line.slice(4).replace(/^b\//, "").trim());
    }
    if (line.startsWith("@@")) return lines[index - 1]?.startsWith("+++ ") ? [] : h("div", {}, " ⋯");
    if (!/^[-+ ]/.test(line)) return [];
    return h("div", { "data-change": { "+": "added", "-": "removed" }[line[0]] }, line);
  });
  return h("div.gb-diff", { tabindex: 0, role: "group", "aria-label": "The edit, as a diff" }, rows);
}
