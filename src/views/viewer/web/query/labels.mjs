// What rows and nodes stand for. Functions of one name in different modules stay apart.

/** @import { Kind, Recording } from "./recording.mjs" */

/**
 * @typedef {object} Label
 * @property {string} name
 * @property {Kind} [kind]
 * @property {number} [id] The function that it is, or lies in.
 * @property {string} [function] That function's name.
 * @property {string} [key] That function in a URL: its name, with its module if another function has the same.
 * @property {string} [module]
 * @property {string | null} [language]
 * @property {number} [file]
 * @property {number} [line]
 * @property {number} [pid]
 * @property {number} [tid]
 * @property {number} [state]
 */

/** @param {{function?: string, module?: string}} label */
function qualified(label) {
  return `${label.function} (${label.module})`;
}

/** A bare name, as people type it, stands for any function of that name. @param {Label} label @param {string} key */
export function hasKey(label, key) {
  return (label.function ?? label.name) === key || (label.module !== undefined && qualified(label) === key);
}

/** The labels of one recording's trees. Those of functions come first, each at its function's number. */
export class Labels {
  /** @type {Label[]} */
  all;
  /** @type {Map<string, number>} */
  #ids = new Map();

  /** @param {Recording} recording */
  constructor(recording) {
    const { about, kinds, tables } = recording;
    /** @type {Map<string, number>} */
    const namesakes = new Map();
    about.functions.forEach((name) => namesakes.set(name, (namesakes.get(name) ?? 0) + 1));
    this.all = about.functions.map((name, id) => {
      const [{ label: file, language }, firstLine] = [recording.moduleOf(id), tables.functions.firstLine[id]];
      const module = kinds[id] === "marker" ? "" : firstLine ? `${file}:${firstLine}` : file;
      const key = namesakes.get(name) === 1 ? name : qualified({ function: name, module });
      return { name, kind: kinds[id], id, function: name, key, module, language };
    });
    this.functions = [...this.all];
  }

  /** For a node that is no function. @param {string} name @param {Kind} kind @param {Partial<Label>} more */
  id(name, kind, more = {}) {
    const id = this.#ids.get(`${kind} ${name}`) ?? this.all.push({ name, kind, ...more }) - 1;
    this.#ids.set(`${kind} ${name}`, id);
    return id;
  }
}

/** @param {Recording} recording */
export function labelsOf(recording) {
  return recording.once("labels", () => new Labels(recording));
}

/** One label for functions that share a name, as in a diff. @param {Label[]} labels @returns {Label} */
export function joinedLabel(labels) {
  const modules = new Set(labels.map(({ module }) => module));
  const last = labels[labels.length - 1];
  return modules.size < 2 ? last : { ...last, key: last.function, module: [...modules].join(", ") };
}
