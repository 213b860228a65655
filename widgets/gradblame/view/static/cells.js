// Puts edits into the notebook's own cells. This leans on the private DOM of JupyterLab and
// Notebook 7. The supported way, `set_next_input`, would overwrite the next cell that is run.

// Changes every cell or none. Returns why not, or "" when it is done.
export function replaceCells(widget, changes) {
  if (!changes.every((change) => change.is_cell)) return "The edit is in a file, not in a cell.";
  const notebook = widget.closest(".jp-Notebook");
  const contents = [...(notebook?.querySelectorAll(".jp-CodeCell .cm-content") ?? [])];
  const editors = contents.map((content) => ({ content, view: viewOf(content) })).filter(({ view }) => view);
  if (!editors.length) return "This front end does not let a widget edit cells.";
  const own = widget.closest(".jp-CodeCell");
  const targets = [];
  for (const change of changes) {
    const same = editors.filter(({ view }) => view.state.doc.toString().trim() === change.old.trim());
    const target = same.length === 1 ? same[0] : same.find(({ content }) => own?.contains(content));
    if (!same.length) return `The text of ${change.file} has changed since it ran.`;
    if (!target) return `Several cells have the text of ${change.file}.`;
    if (target.view.state.readOnly) return `${change.file} is read-only.`;
    targets.push([target.view, change.new.trimEnd()]);
  }
  for (const [view, insert] of targets) {
    view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } });
  }
  return "";
}

// The DOM of a long cell holds only the lines in sight, so the text must come from CodeMirror.
function viewOf(content) {
  return content.cmTile?.root?.view ?? content.cmView?.view;
}
