// Choosing a range of time with the pointer and the wheel.

import { fill, span, styled } from "../../ui/dom.mjs";
import { duration } from "../../ui/text.mjs";
/** @import { Session } from "../../ui/session.mjs" */
/** @import { Plot } from "./paint.mjs" */

const LEAST_DRAG = 4;

/**
 * Lets a drag across a canvas choose a range of time. Anything less is a click.
 * @param {Session} session @param {HTMLElement} canvas @param {HTMLElement} band Shows the drag.
 * @param {() => Plot} plot @param {(event: PointerEvent) => void} [onClick]
 */
export function chooseByDragging(session, canvas, band, plot, onClick) {
  let start = NaN;
  /** @param {PointerEvent} event */
  const ends = ({ offsetX }) => [start, plot().within(offsetX)].sort((a, b) => a - b);
  /** @param {number} x */
  const timeAt = (x) => plot().timeAt(x);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [left, right] = ends(event);
    if (!(start >= plot().left && right - left >= LEAST_DRAG)) return;
    band.hidden = false;
    fill(
      styled(band, { left: `${left}px`, width: `${right - left}px` }),
      span("", duration(timeAt(right) - timeAt(left))),
    );
  });
  const stop = () => ([start, band.hidden] = [NaN, true]);
  canvas.addEventListener("pointercancel", stop);
  canvas.addEventListener("pointerup", (event) => {
    const [[left, right], wasPressed, wasDragged] = [ends(event), start >= 0, !band.hidden];
    stop();
    if (wasDragged && right - left >= LEAST_DRAG) session.update({ time: session.fitted(timeAt(left), timeAt(right)) });
    else if (wasPressed && !wasDragged) onClick?.(event);
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      const [from, until] = session.span;
      const [pivot, factor] = [Math.max(from, Math.min(timeAt(event.offsetX), until)), event.deltaY < 0 ? 0.8 : 1.25];
      session.moveRange(pivot - (pivot - from) * factor, pivot + (until - pivot) * factor);
    },
    { passive: false },
  );
}
