// Links the other modules, which assets.py lists above as SOURCES, each after its imports.
const urls = {};
for (const [name, source] of SOURCES) {
  const linked = source.replace(/from "\.\/([\w-]+\.js)"/g, (_, file) => `from "${urls[file]}"`);
  urls[name] = URL.createObjectURL(new Blob([linked], { type: "text/javascript" }));
}
const main = import(urls["main.js"]).finally(() => Object.values(urls).forEach(URL.revokeObjectURL));

export default { render: async (context) => (await main).render(context) };
