// Draws the page's recorded widgets, and leads from a pasted message to its page.

async function drawWidgets() {
  const recordings = document.querySelectorAll(".recorded > script");
  if (!recordings.length) return;
  const source = new Blob([WIDGET], { type: "text/javascript" });
  const { renderRecorded } = (await import(URL.createObjectURL(source))).default;
  for (const data of recordings) await renderRecorded(data.parentElement, data.textContent);
}

/** A message from a terminal or a forum may have line breaks, other quotes and another case. */
const plain = (text) =>
  ` ${text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, " ")
    .trim()} `;

/** Returns the pages for a whole message, best first, or else for some of its words. */
function pagesFor(pasted, addresses) {
  const text = plain(pasted);
  const all = Object.entries(addresses).sort(([a], [b]) => b.length - a.length);
  const whole = all.find(([words]) => text.includes(plain(words)));
  if (whole) return [whole];
  const partial = all.filter(([words]) => text.trim() && plain(words).includes(text.trimEnd()));
  return partial.filter(([, page], at) => partial.findIndex((one) => one[1] === page) === at);
}

function link(href, textContent) {
  const item = document.createElement("li");
  item.append(Object.assign(document.createElement("a"), { href, textContent }));
  return item;
}

function answerPastedMessages() {
  const form = document.querySelector("form.paste");
  if (!form) return;
  const addresses = JSON.parse(document.getElementById("messages").textContent);
  const [box, list] = [form.querySelector("textarea"), form.querySelector("ul")];
  box.addEventListener("input", () => {
    const found = pagesFor(box.value, addresses).slice(0, 5);
    list.replaceChildren(...found.map(([words, page]) => link(page, words)));
    if (box.value.trim() && !found.length)
      list.append(link("errors.html", "This message has no page. See all that have one."));
  });
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    list.querySelector("a")?.click();
  });
}

/** Names the two sidebars, and puts what scrolls sideways within reach of the keyboard. */
function makeAccessible() {
  document.querySelector(".sidebar-drawer").ariaLabel = "Pages";
  document.querySelector(".toc-drawer").ariaLabel = "On this page";
  for (const box of document.querySelectorAll("article :is(.highlight pre, .table-wrapper)"))
    box.tabIndex = 0;
}

document.addEventListener("DOMContentLoaded", () => {
  answerPastedMessages();
  makeAccessible();
  drawWidgets();
});
