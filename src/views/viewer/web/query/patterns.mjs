// What a search means. The SVG flame graph includes this file too, so it imports nothing.

/** @typedef {(name: string) => boolean} Matcher */
/**
 * @typedef {object} Search
 * @property {string} pattern A regular expression that finds the same.
 * @property {Matcher | null} matches Null if there is nothing to look for.
 * @property {string} problem Why it cannot be read, if so.
 */

/** A regular expression for just this text. @param {string} text */
export function escaped(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

/** Reports put a suffix after the names of the kernel and of scripts. @param {string} name */
export function withoutSuffix(name) {
  return name.replace(/(?<=.)_\[(k|py|j|js)\]$/, "");
}

/** Throws a SyntaxError for a bad pattern. @param {string} pattern @returns {Matcher} */
export function regexMatcher(pattern) {
  // `report` knows these, and a browser would silently read them as something else.
  const foreign = /\[:\^?[a-z]+:\]|(?<!\\)\\[ApPz]/.exec(pattern);
  if (foreign) throw new SyntaxError(`a browser does not know ${foreign[0]}`);
  const regex = pattern.startsWith("(?i)") ? new RegExp(pattern.slice(4), "i") : new RegExp(pattern);
  return (name) => regex.test(name);
}

/**
 * People paste names such as `libz.so+0xaa60` and `[unsampled]`, which mean something else as regular expressions. So a
 * text is taken as it stands if it is a whole name, or if only then it finds something.
 * @param {string} typed @param {string[]} names All that can be found. @returns {Search}
 */
export function readSearch(typed, names) {
  const text = withoutSuffix(typed.trim());
  if (text === "") return { pattern: "", matches: null, problem: "" };
  const plain = { pattern: escaped(text), matches: (/** @type {string} */ name) => name.includes(text), problem: "" };
  const isName = names.includes(text);
  if (isName && text !== typed.trim())
    return { ...plain, pattern: `^${plain.pattern}$`, matches: (name) => name === text };
  // `[wait lock]` is the name of a frame even where there is none, and no set of letters.
  if (isName || /^\[\w+ [\w ]+\]$/.test(text)) return plain;
  try {
    const matches = regexMatcher(text);
    return !names.some(matches) && names.some(plain.matches) ? plain : { pattern: text, matches, problem: "" };
  } catch (error) {
    const cause = String(error)
      .split(": ")
      .at(-1)
      ?.replace(/^\w/, (letter) => letter.toLowerCase());
    return names.some(plain.matches)
      ? plain
      : { pattern: "", matches: null, problem: `not a regular expression: ${cause}` };
  }
}
