// Names and numbers as text, as views/text.rs.

import { isRough } from "../query/amounts.mjs";
/** @import { Amount } from "../query/amounts.mjs" */
/** @import { Change } from "../query/diff.mjs" */
/** @import { Unit } from "../query/types.mjs" */

/** Shows controls and direction overrides as escapes, so that a name cannot pass for another. @param {string} text */
export function printable(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029\ufffe\uffff]/gu, (character) => {
    const code = character.charCodeAt(0);
    if (code === 9 || code === 10) return code === 9 ? "\\t" : "\\n";
    return code < 0x80 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u{${code.toString(16)}}`;
  });
}

/** @param {number} number */
export function count(number) {
  return String(Math.round(number)).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** `1 process`, `2 processes`. @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : /(s|ch)$/.test(noun) ? "es" : "s"}`;
}

/** Three significant digits. @param {number} value @param {string[]} units */
function scaled(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${value.toFixed(unit === 0 ? 0 : Number(value < 99.95) + Number(value < 9.995))} ${units[unit]}`;
}

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  return quantity(nanoseconds, "nanoseconds");
}

/** @param {number} number @param {Unit} unit */
export function quantity(number, unit) {
  if (number === 0 || unit === "count") return count(number);
  return scaled(number, unit === "bytes" ? ["B", "kB", "MB", "GB", "TB"] : ["ns", "µs", "ms", "s"]);
}

/** A point in time, with the digits that tell apart points `step` apart. @param {number} time @param {number} step */
export function moment(time, step) {
  const [scale, unit] = time >= 1e9 || step >= 1e9 ? [1e9, "s"] : [1e6, "ms"];
  return `${(time / scale).toFixed(Math.min(9, Math.max(0, Math.ceil(Math.log10(scale / step) - 1e-9))))} ${unit}`;
}

/** Rounding never turns a part into all or nothing. @param {number} part @param {number} whole */
export function percentage(part, whole) {
  const percent = whole === 0 ? 0 : (100 * part) / whole;
  return percent < 0.05 && part > 0 ? "<0.1%" : `${(part < whole ? Math.min(percent, 99.9) : percent).toFixed(1)}%`;
}

/** A percentage, with `~` if it rests on few samples. @param {Amount} part @param {number} whole */
export function share(part, whole) {
  return `${isRough(part) ? "~" : ""}${percentage(part.weight, whole)}`;
}

/** @param {Change} change @param {Unit} unit */
export function fromTo({ before, after }, unit) {
  return `${quantity(before, unit)} → ${quantity(after, unit)}`;
}

/** With `~` if it is noise. @param {Change} change @param {Unit} unit */
export function difference({ before, after, size, isReal }, unit) {
  return size === 0 ? "0" : `${isReal ? "" : "~ "}${after > before ? "+" : "−"}${quantity(size, unit)}`;
}

/** @param {Change} change */
export function ratio({ before, after, size }) {
  if (size === 0) return "";
  return before === 0
    ? "new"
    : after === 0
      ? "gone"
      : `${after > before ? "+" : "−"}${((100 * size) / before).toFixed(1)}%`;
}

/** @param {string} path */
export function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}
