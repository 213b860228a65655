// Colours Python, for the source pane and the editor alike.
import { h } from "./dom.js";

const KEYWORDS = `False None True and as assert async await break class continue def del elif else
  except finally for from global if import in is lambda nonlocal not or pass raise return try while
  with yield`.split(/\s+/);

const TOKEN = new RegExp(
  [
    /(?<comment>#.*|^%.*)/,
    /(?<string>"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/,
    /(?<number>\b\d[\d_]*\.?\d*(?:e[-+]?\d+)?)/,
    new RegExp(`(?<keyword>\\b(?:${KEYWORDS.join("|")})\\b)`),
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gm",
);

// For each line, its [text, kind] pieces.
export function tokenLines(text) {
  const lines = [[]];
  const add = (piece, kind) =>
    piece.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      if (part) lines.at(-1).push([part, kind]);
    });
  let done = 0;
  for (const match of text.matchAll(TOKEN)) {
    add(text.slice(done, match.index));
    add(match[0], Object.keys(match.groups).find((kind) => match.groups[kind]));
    done = match.index + match[0].length;
  }
  add(text.slice(done));
  return lines;
}

export function coloured(pieces) {
  return pieces.map(([text, kind]) => (kind ? h(`span.gb-${kind}`, {}, text) : text));
}

// The pieces between two columns, which count characters as Python does.
export function between(pieces, start, end = Infinity) {
  let at = 0;
  return pieces.map(([text, kind]) => {
    const characters = [...text];
    const part = characters.slice(Math.max(start - at, 0), Math.max(end - at, 0));
    at += characters.length;
    return [part.join(""), kind];
  });
}
