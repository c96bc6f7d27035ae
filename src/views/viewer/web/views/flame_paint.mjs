// Lays out and draws a flame graph. Frames too narrow to see are drawn as one.

import { drawText } from "../ui/dom.mjs";
import { count } from "../ui/text.mjs";
import { codeColour, isDark, palette, stateColour } from "../ui/theme.mjs";
/** @import { Change } from "../query/diff.mjs" */
/** @import { Label } from "../query/labels.mjs" */
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Matcher } from "../query/patterns.mjs" */
/** @import { Recording } from "../query/recording.mjs" */

/**
 * @typedef {object} Frame
 * @property {TreeNode} node
 * @property {number} x
 * @property {number} width
 * @property {TreeNode[]} [narrow] Set if it stands for these children of `node`, since a gap would read as self time.
 */
/**
 * @typedef {object} Looks
 * @property {(node: TreeNode) => string} colourOf
 * @property {Matcher | null} matches
 * @property {TreeNode} root
 * @property {TreeNode | null} cursor
 */

export const FRAME_HEIGHT = 19;
const LEAST_WIDTH = 1.5;
const LEAST_WIDTH_FOR_TEXT = 24;
/**
 * @type {Record<string, [least: number, range: number, saturation: number]>} Each lies around its colour in theme.css.
 */
const HUES = {
  user: [10, 22, 88],
  kernel: [200, 16, 88],
  python: [95, 20, 55],
  java: [155, 14, 55],
  javascript: [50, 6, 85],
};

/** The frames of each level, from left to right. `root` and its ancestors take the whole width. */
export function layOut(/** @type {TreeNode} */ root, /** @type {number} */ width) {
  /** @type {Frame[][]} */
  const levels = [];
  for (let node = /** @type {TreeNode | null} */ (root); node; node = node.parent)
    levels[node.depth] = [{ node, x: 0, width }];
  const scale = width / root.total.weight;
  for (let level = levels[root.depth]; ; levels.push(level)) {
    const parents = level;
    level = [];
    for (const { node: parent, x: left, narrow } of parents) {
      const children = narrow ? [] : parent.children();
      let [x, rank] = [left, 0];
      for (; rank < children.length && children[rank].total.weight * scale >= LEAST_WIDTH; rank++) {
        level.push({ node: children[rank], x, width: children[rank].total.weight * scale });
        x += children[rank].total.weight * scale;
      }
      if (rank === children.length) continue;
      const rest = children.slice(rank);
      level.push({
        node: parent,
        x,
        width: rest.reduce((sum, { total }) => sum + total.weight, 0) * scale,
        narrow: rest,
      });
    }
    if (level.length === 0) return levels;
  }
}

/** From 0 to 1, and the same for the same text. @param {string} text */
function scatter(text) {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x9e3779b1);
  return (hash >>> 0) / 2 ** 32;
}

/**
 * Native code is warm, the kernel blue, and each script language has its own colour. Within that, the hue goes by
 * module, and the shade by name.
 * @param {Recording} recording
 */
export function coloursByKind(recording) {
  const [colour, dark] = [palette(), isDark()];
  /** @param {Label} label */
  const choose = (label) => {
    const { name, module = "", state } = label;
    if (state !== undefined)
      return `color-mix(in srgb, ${colour(stateColour(recording, state))} 60%, ${colour("panel")})`;
    if (!(codeColour(label) in HUES)) return colour("frame");
    const [least, range, saturation] = HUES[codeColour(label)];
    const hue = least + range * scatter(module) + 6 * scatter(name);
    const lightness = dark ? (label.language ? 24 : 33) + 8 * scatter(name) : 71 + 9 * scatter(name);
    return `hsl(${hue} ${dark ? 0.75 * saturation : saturation}% ${lightness}%)`;
  };
  /** @type {Map<Label, string>} */
  const known = recording.once(`colours ${dark}`, () => new Map());
  return (/** @type {TreeNode} */ { label }) => {
    if (!known.has(label)) known.set(label, choose(label));
    return known.get(label) ?? "";
  };
}

/** Red grew, blue shrank, and grey is within noise. @param {(node: TreeNode) => Change} changeOf */
export function coloursByChange(changeOf) {
  const [neutral, dark] = [palette()("frame"), isDark()];
  return (/** @type {TreeNode} */ node) => {
    const { before, after, size, isReal } = changeOf(node);
    const strength = size / Math.max(before, after);
    return isReal
      ? `hsl(${after > before ? 2 : 215} ${dark ? `60% ${27 + 20 * strength}` : `90% ${88 - 20 * strength}`}%)`
      : neutral;
  };
}

/**
 * @param {CanvasRenderingContext2D} context @param {Frame[][]} levels @param {number} scrollTop @param {number} height
 * @param {Looks} looks
 */
export function paintFlame(context, levels, scrollTop, height, { colourOf, matches, root, cursor }) {
  const colour = palette();
  const [ink, match] = [colour("text"), colour("match")];
  context.strokeStyle = ink;
  context.lineWidth = 2;
  const first = Math.floor(scrollTop / FRAME_HEIGHT);
  levels.slice(first, first + height / FRAME_HEIGHT + 2).forEach((frames, offset) => {
    const y = (first + offset) * FRAME_HEIGHT - scrollTop;
    for (const { node, x, width, narrow } of frames) {
      const isMatch =
        matches && (narrow ? narrow.some((child) => child.holds(matches)) : node.depth > 0 && matches(node.label.name));
      context.globalAlpha = !isMatch && (matches || node.depth < root.depth) ? 0.5 : 1;
      context.fillStyle = isMatch ? match : narrow ? colour("narrow") : colourOf(node);
      context.fillRect(x, y, width - (width > 4 ? 1 : Math.min(0.5, width / 3)), FRAME_HEIGHT - 1);
      if (node === cursor && !narrow) context.strokeRect(x + 1, y + 1, width - 3, FRAME_HEIGHT - 3);
      if (width < LEAST_WIDTH_FOR_TEXT) continue;
      context.fillStyle = ink;
      context.globalAlpha = Math.max(context.globalAlpha, 0.7);
      drawText(
        context,
        narrow ? `[${count(narrow.length)} more]` : node.label.name,
        x + 4,
        y + FRAME_HEIGHT / 2,
        width - 8,
      );
    }
  });
}
