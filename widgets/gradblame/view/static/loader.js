// Links the other modules, which assets.py lists above as SOURCES, each after its imports.

/** @type {Record<string, string>} */
const urls = {};
for (const [name, source] of SOURCES) {
  const linked = source.replace(/from "\.\/([\w-]+\.js)"/g, (_, file) => `from "${urls[file]}"`);
  urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
}
const main = import(urls["main.js"]).finally(() => Object.values(urls).map(URL.revokeObjectURL));

export default {
  render: async (/** @type {object} */ context) => (await main).render(context),
  /** @type {(parent: HTMLElement, json: string) => Promise<void>} */
  renderRecorded: async (parent, json) => (await main).renderRecorded(parent, json),
};
