// Builds elements. Strings only ever become text nodes, and the page's policy forbids parsing any as HTML.

import { printable } from "./text.mjs";

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(
    ...children.flatMap((child) => (!child ? [] : typeof child === "string" ? printable(child) : child)),
  );
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is the class.
 * @param {Child[]} children
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  if (element.title) element.title = printable(element.title);
  if (element.ariaLabel) element.ariaLabel = printable(element.ariaLabel);
  fill(element, ...children);
  return element;
}

/** @param {string} className @param {Child[]} children */
export function div(className, ...children) {
  return make("div", className, ...children);
}

/** @param {string} className @param {Child[]} children */
export function span(className, ...children) {
  return make("span", className, ...children);
}

/** @param {string} className @param {() => void} onclick @param {Child[]} children */
export function button(className, onclick, ...children) {
  return make("button", { className, onclick }, ...children);
}

/**
 * Unlike a button, it is cut short with the text around it.
 * @param {string} className @param {() => void} follow @param {string} text
 */
export function link(className, follow, text, title = text) {
  /** @param {KeyboardEvent} event */
  const onkeydown = ({ key }) => key === "Enter" && follow();
  const element = make(
    "a",
    { className: `link ${className}`, role: "link", tabIndex: 0, title, onclick: follow },
    text,
  );
  element.addEventListener("keydown", onkeydown);
  return element;
}

/** @template {HTMLElement} T @param {T} element @param {Record<string, string>} style */
export function styled(element, style) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  return element;
}

/**
 * As `fill`, but keyboard focus stays with the control in the same position.
 * @param {Element} parent @param {Child[]} children
 */
export function refill(parent, ...children) {
  const position = [...parent.querySelectorAll("button")].findIndex((control) => control === document.activeElement);
  fill(parent, ...children);
  parent.querySelectorAll("button")[position]?.focus({ preventScroll: true });
}

/**
 * Makes a group of buttons one stop for the Tab key, within which the arrow keys move.
 * @param {HTMLElement} group @param {string} chosen A selector for the button that takes the focus first.
 */
export function rove(group, chosen) {
  const buttons = [...group.querySelectorAll("button")];
  buttons.forEach((each) => (each.tabIndex = each.matches(chosen) ? 0 : -1));
  group.onkeydown = ({ key, target, altKey }) => {
    const step = altKey ? undefined : { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) buttons.at((buttons.findIndex((each) => each === target) + step) % buttons.length)?.focus();
  };
  return group;
}

/** @type {string | undefined} */
let font;

/**
 * Clears a canvas, and lets it be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 */
export function prepare(canvas, width, height) {
  styled(canvas, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  // Setting the size takes new memory, even if it is the same.
  if (canvas.width === across && canvas.height === down) context.reset();
  else [canvas.width, canvas.height] = [across, down];
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  context.font = font ??= `11px ${getComputedStyle(document.body).fontFamily}`;
  // Spacing turns ligatures off. Some fonts would draw the x of an address as a multiplication sign.
  context.letterSpacing = "0.05px";
  return context;
}

/**
 * Draws as much of a text as fits.
 * @param {CanvasRenderingContext2D} context @param {string} text @param {number} x @param {number} y
 * @param {number} room
 */
export function drawText(context, text, x, y, room) {
  let shown = printable(text.slice(0, Math.max(0, room / 3)));
  let width = context.measureText(shown).width;
  if (width > room || shown.length < text.length) {
    const characters = [...shown];
    for (let length = Math.floor((characters.length * room) / width) - 1; ; length--) {
      if (!(length >= 2)) return;
      shown = `${characters.slice(0, length).join("")}…`;
      width = context.measureText(shown).width;
      if (width <= room) break;
    }
  }
  context.fillText(shown, x, y);
}

/**
 * Calls back when an element that is shown changes its size.
 * @param {HTMLElement} element @param {() => void} callback
 */
export function onResize(element, callback) {
  new ResizeObserver(() => element.clientWidth > 0 && requestAnimationFrame(callback)).observe(element);
}
