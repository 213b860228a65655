// Hands text to the user, as a download or on the clipboard.
import { h } from "./dom.js";

const TYPES = { html: "text/html", svg: "image/svg+xml" };

export function download(text, form) {
  const url = URL.createObjectURL(new Blob([text], { type: TYPES[form] }));
  h("a", { href: url, download: `gradblame.${form}` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

// The clipboard API needs https or localhost, and a classroom's server may have neither.
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const [focused, area] = [document.activeElement, h("textarea", {}, text)];
    area.style.position = "fixed";
    document.body.append(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    focused?.focus();
    return copied;
  }
}
