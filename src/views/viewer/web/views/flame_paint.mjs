// Lays out and draws a flame graph. Frames too narrow to see are never made.

import { drawText } from "../ui/dom.mjs";
import { isDark, palette, stateColour } from "../ui/theme.mjs";
/** @import { Change } from "../query/diff.mjs" */
/** @import { Label } from "../query/keyings.mjs" */
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Recording } from "../query/recording.mjs" */

/** @typedef {{node: TreeNode, x: number, width: number}} Frame */
/**
 * @typedef {object} Looks
 * @property {(node: TreeNode) => string} colourOf
 * @property {((name: string) => boolean) | null} matches
 * @property {TreeNode} root
 * @property {TreeNode | null} cursor
 */

export const FRAME_HEIGHT = 19;
const LEAST_WIDTH = 1.5;
const LEAST_WIDTH_FOR_TEXT = 24;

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
    for (let { node: parent, x } of parents) {
      for (const node of parent.children()) {
        const frame = { node, x, width: node.total.weight * scale };
        if (frame.width < LEAST_WIDTH) break;
        level.push(frame);
        x += frame.width;
      }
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
 * User code is warm and the kernel blue. The hue goes by module, and the shade by name.
 * @param {Recording} recording
 */
export function coloursByKind(recording) {
  const [colour, dark] = [palette(), isDark()];
  /** @param {Label} label */
  const choose = ({ kind, name, module = "", state }) => {
    if (state !== undefined)
      return `color-mix(in srgb, ${colour(stateColour(recording, state))} 60%, ${colour("panel")})`;
    if (kind !== "user" && kind !== "kernel") return colour("frame");
    const hue =
      (kind === "user" ? 10 + (dark ? 22 : 34) * scatter(module) : 200 + 16 * scatter(module)) + 6 * scatter(name);
    return dark ? `hsl(${hue} 66% ${33 + 8 * scatter(name)}%)` : `hsl(${hue} 88% ${71 + 9 * scatter(name)}%)`;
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
    for (const { node, x, width } of frames) {
      const isMatch = node.depth > 0 && matches?.(node.label.name);
      context.globalAlpha = !isMatch && (matches || node.depth < root.depth) ? 0.5 : 1;
      context.fillStyle = isMatch ? match : colourOf(node);
      context.fillRect(x, y, width - (width > 4 ? 1 : 0.5), FRAME_HEIGHT - 1);
      if (node === cursor) context.strokeRect(x + 1, y + 1, width - 3, FRAME_HEIGHT - 3);
      if (width < LEAST_WIDTH_FOR_TEXT) continue;
      context.fillStyle = ink;
      context.globalAlpha = Math.max(context.globalAlpha, 0.7);
      drawText(context, node.label.name, x + 4, y + FRAME_HEIGHT / 2, width - 8);
    }
  });
}
