// The two ways in: as a widget with a kernel behind it, and as an exported page.
import { h } from "./dom.js";
import { Explorer } from "./explorer.js";
import { Kernel } from "./kernel.js";
import { followTheme } from "./theme.js";
import { Workbench } from "./workbench.js";

export function render({ model, el }) {
  const kernel = new Kernel(model);
  const explorer = new Explorer(kernel);
  const shown = JSON.parse(model.get("page"));
  const { text, findable } = model.get("offer");
  const workbench = (text != null || findable) && new Workbench(model, kernel, explorer, shown);
  const stopFollowing = mount(el, explorer, shown, workbench, { standalone: false });
  return () => {
    stopFollowing();
    kernel.close();
  };
}

export function renderOffline(parent, json) {
  mount(parent, new Explorer(null), { page: JSON.parse(json) }, null, { standalone: true });
}

function mount(parent, explorer, shown, workbench, options) {
  // Without the last two attributes, typing "dd" here would delete the notebook's cell.
  const root = h(
    "div.gb",
    { role: "group", "aria-label": "gradblame", tabindex: 0, "data-lm-suppress-shortcuts": "true" },
    explorer.element,
    workbench?.element,
  );
  const stopFollowing = followTheme(root, options);
  parent.append(root);
  explorer.show(shown);
  root.dataset.drawn = "true";
  return stopFollowing;
}
