// Follows the notebook's theme: JupyterLab's, VS Code's or Colab's. A page follows the
// system's, unless its body has `data-theme`, as in a site with the theme furo.

/** @type {(root: HTMLElement, standalone: boolean) => () => void} */
export function followTheme(root, standalone) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const update = () => {
    const { body, documentElement } = document;
    const dark = standalone
      ? body.dataset.theme === "dark" || (body.dataset.theme !== "light" && system.matches)
      : body.dataset.jpThemeLight === "false" ||
        body.classList.contains("vscode-dark") ||
        documentElement.getAttribute("theme") === "dark";
    root.dataset.theme = dark ? "dark" : "light";
  };
  const observer = new MutationObserver(update);
  observer.observe(document.body, {
    attributeFilter: ["data-jp-theme-light", "data-theme", "class"],
  });
  observer.observe(document.documentElement, { attributeFilter: ["theme"] });
  system.addEventListener("change", update);
  update();
  return () => {
    observer.disconnect();
    system.removeEventListener("change", update);
  };
}
