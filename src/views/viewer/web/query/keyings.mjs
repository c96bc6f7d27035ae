// The ways to group the nodes of stacks into rows. They depend on no filter, so each is worked out once.

import { joinedLabel, labelsOf } from "./labels.mjs";
import { MARKER } from "./recording.mjs";
/** @import { Label } from "./labels.mjs" */
/** @import { Recording } from "./recording.mjs" */

/** @typedef {"function" | "name" | "line" | "sourceLine" | "file" | "module" | "layer"} StackKey */

/** @param {Recording} recording @param {number} id A function. */
export function layerOf({ about, tables }, id) {
  const module = tables.functions.module[id];
  const { kind, name } = about.modules[module];
  if (kind === "marker") return module === MARKER.kernelUnsampled - 1 ? "kernel" : name;
  return kind === "kernel_module" ? "modules" : kind === "kernel" || kind === "bpf" ? "kernel" : "user";
}

/** A key for a place, and how to make its label. @returns {[number | string, () => Label]} */
function describe(/** @type {Recording} */ recording, /** @type {StackKey} */ by, /** @type {number} */ place) {
  const {
    about,
    tables: { places, functions },
  } = recording;
  const [id, file, line] = [places.function[place], places.file[place], places.line[place]];
  const [name, kind] = [about.functions[id], recording.kinds[id]];
  const label = labelsOf(recording).all[id];
  const atLine = () => ({ ...label, name: file ? `${about.files[file]}:${line}` : name, file, line });
  switch (by) {
    case "function":
      return [id, () => label];
    case "name":
      return [`${kind === "kernel"} ${name}`, () => label];
    case "line":
      return [`${id} ${file} ${line}`, atLine];
    case "sourceLine":
      return [`${file} ${line}`, atLine];
    case "file":
      return [file, () => ({ name: about.files[file], file })];
    case "module": {
      const module = about.modules[functions.module[id]].name;
      return [module, () => ({ name: module, kind, language: label.language })];
    }
    case "layer":
      return [layerOf(recording, id), () => ({ name: layerOf(recording, id), kind })];
  }
}

/** The nodes in depth-first order, and the size of each one's subtree. @param {Recording} recording */
function depthFirst({ callerOf }) {
  const sizes = new Int32Array(callerOf.length).fill(1);
  for (let node = sizes.length - 1; node > 0; node--) sizes[callerOf[node]] += sizes[node];
  const [order, nextFree] = [new Int32Array(sizes.length), new Int32Array(sizes.length)];
  nextFree[0] = 1;
  for (let node = 1; node < sizes.length; node++) {
    const position = nextFree[callerOf[node]];
    order[position] = node;
    nextFree[callerOf[node]] += sizes[node];
    nextFree[node] = position + 1;
  }
  return { order, sizes };
}

/**
 * `rowOf` has each node's row. `rowOfFunction` is for the keys that put a whole function into one row.
 * @param {Recording} recording @param {StackKey} by
 */
export function keying(recording, by) {
  return recording.once(`keying ${by}`, () => {
    /** @type {Label[]} */
    const labels = [];
    /** @type {Map<number | string, number>} */
    const rows = new Map();
    /** @type {Set<Label>[]} */
    const namesakes = [];
    const rowOfPlace = recording.tables.places.function.map((_, place) => {
      const [key, label] = describe(recording, by, place);
      const row = rows.get(key) ?? labels.push(label()) - 1;
      rows.set(key, row);
      if (by === "name") (namesakes[row] ??= new Set()).add(label());
      return row;
    });
    namesakes.forEach((all, row) => (labels[row] = joinedLabel([...all])));
    const rowOf = recording.tables.nodes.place.map((place) => rowOfPlace[place]);
    const rowOfFunction = new Int32Array(recording.about.functions.length);
    recording.tables.places.function.forEach((id, place) => (rowOfFunction[id] = rowOfPlace[place]));
    return { labels, rowOf, rowOfFunction };
  });
}

/**
 * Only a row's outermost node on a stack adds to its total, so recursion counts once.
 * @param {Recording} recording @param {StackKey} by
 */
export function outermostNodes(recording, by) {
  return recording.once(`outermost ${by}`, () => {
    const { labels, rowOf } = keying(recording, by);
    const { order, sizes } = recording.once("depth first", () => depthFirst(recording));
    const [isOutermost, openUntil] = [new Uint8Array(rowOf.length), new Int32Array(labels.length)];
    for (let position = 1; position < order.length; position++) {
      const node = order[position];
      if (position < openUntil[rowOf[node]]) continue;
      isOutermost[node] = 1;
      openUntil[rowOf[node]] = position + sizes[node];
    }
    return isOutermost;
  });
}
