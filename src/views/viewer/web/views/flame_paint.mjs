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
 * @property {number} narrow If not 0, it stands for so many of the smallest children of `node`, since a gap would
 *   read as self time.
 */
/**
 * @typedef {object} Looks
 * @property {(node: TreeNode) => string} colourOf
 * @property {Matcher | null} matches
 * @property {TreeNode} root
 * @property {TreeNode | null} cursor
 */

export const FRAME_HEIGHT = 19;
const LEAST_WIDTH = 2;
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

/**
 * The first levels, in which `root` and its ancestors take the whole width.
 * @param {TreeNode} root @param {number} width
 */
export function firstLevels(root, width) {
  /** @type {Frame[][]} */
  const levels = [];
  for (let node = /** @type {TreeNode | null} */ (root); node; node = node.parent)
    levels[node.depth] = [{ node, x: 0, width, narrow: 0 }];
  return levels;
}

/**
 * Adds levels, each from left to right, until there are `most`. Says whether that was all.
 * @param {Frame[][]} levels @param {number} scale Pixels for one unit. @param {number} most
 */
export function layOut(levels, scale, most) {
  for (let level = levels[levels.length - 1]; levels.length < most; levels.push(level)) {
    const parents = level;
    level = [];
    for (const { node: parent, x: left, narrow } of parents) {
      if (narrow) continue;
      const { large, rest, others } = parent.split(LEAST_WIDTH / scale);
      let x = left;
      for (const node of large) {
        level.push({ node, x, width: node.weight * scale, narrow: 0 });
        x += node.weight * scale;
      }
      if (rest > 0) level.push({ node: parent, x, width: rest * scale, narrow: others });
    }
    if (level.length === 0) return true;
  }
  return false;
}

/** The nodes that a frame stands for, the largest first. @param {Frame} frame */
export function narrowOnes({ node, narrow }) {
  return node.children().slice(-narrow);
}

/** @param {Frame} frame @param {Matcher} matches */
function isLit(frame, matches) {
  if (frame.narrow) return narrowOnes(frame).some((child) => child.holds(matches));
  return frame.node.depth > 0 && matches(frame.node.label.name);
}

/** One of eight steps from 0 to 1, and the same for the same text. @param {string} text */
function scatter(text) {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x9e3779b1);
  return (hash >>> 29) / 7;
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
  const [colour, first] = [palette(), Math.floor(scrollTop / FRAME_HEIGHT)];
  const shown = levels.slice(first, first + height / FRAME_HEIGHT + 2).flat();
  /** @param {Frame} frame */
  const topOf = ({ node, narrow }) => (node.depth + Math.min(1, narrow)) * FRAME_HEIGHT - scrollTop;
  const lit = new Set(matches ? shown.filter((frame) => isLit(frame, matches)) : []);
  /** @param {Frame} frame */
  const isDim = (frame) => (matches ? !lit.has(frame) : frame.node.depth < root.depth);
  /** @type {Map<string, Frame[]>} Changing the colour costs more than a rectangle does. */
  const byColour = new Map();
  for (const frame of shown) {
    const fill = lit.has(frame) ? colour("match") : frame.narrow ? colour("narrow") : colourOf(frame.node);
    (byColour.get(fill) ?? byColour.set(fill, []).get(fill))?.push(frame);
  }
  for (const [fill, frames] of byColour) {
    context.fillStyle = fill;
    for (const frame of frames) {
      const gap = frame.width > 4 ? 1 : Math.min(0.5, frame.width / 3);
      context.globalAlpha = isDim(frame) ? 0.5 : 1;
      context.fillRect(frame.x, topOf(frame), frame.width - gap, FRAME_HEIGHT - 1);
    }
  }
  Object.assign(context, { fillStyle: colour("text"), strokeStyle: colour("text"), lineWidth: 2 });
  for (const frame of shown.filter(({ node, width }) => width >= LEAST_WIDTH_FOR_TEXT || node === cursor)) {
    const [{ node, x, width, narrow }, y] = [frame, topOf(frame)];
    context.globalAlpha = isDim(frame) ? 0.7 : 1;
    if (node === cursor && !narrow) context.strokeRect(x + 1, y + 1, width - 3, FRAME_HEIGHT - 3);
    drawText(context, narrow ? `[${count(narrow)} more]` : node.label.name, x + 4, y + FRAME_HEIGHT / 2, width - 8);
  }
}
