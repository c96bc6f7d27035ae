// Draws the parts of the timeline: its axis, its charts and the track of one thread.

import { STATE } from "../query/recording.mjs";
import { drawText } from "../ui/dom.mjs";
import { moment } from "../ui/text.mjs";
import { palette, stateColour } from "../ui/theme.mjs";
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Coverage } from "../query/tracks.mjs" */
/** @import { Span } from "../query/types.mjs" */

/** The width of the names at the left. */
export const GUTTER = 250;
export const AXIS_HEIGHT = 20;

export class Painter {
  colour = palette();

  /**
   * @param {CanvasRenderingContext2D} context @param {Recording} recording @param {Span} span
   * @param {number} width Of the plot.
   */
  constructor(context, recording, span, width) {
    this.context = context;
    this.recording = recording;
    this.span = span;
    this.width = width;
  }

  /** @param {number} time */
  xOf(time) {
    return GUTTER + ((time - this.span[0]) / (this.span[1] - this.span[0])) * this.width;
  }

  /** @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
  box(colour, x, y, width, height) {
    this.context.fillStyle = this.colour(colour);
    this.context.fillRect(x, y, width, height);
  }

  /** A name in the gutter, and a note at its right. @param {string} name @param {string} note @param {number} y */
  caption(name, note, y, indent = 0, colour = "text") {
    const noteWidth = this.context.measureText(note).width;
    this.context.fillStyle = this.colour("dim");
    this.context.fillText(note, GUTTER - 10 - noteWidth, y);
    this.context.fillStyle = this.colour(colour);
    drawText(this.context, name, 16 + indent, y, GUTTER - 32 - indent - noteWidth);
  }

  /** @param {number} top */
  axis(top) {
    const least = ((this.span[1] - this.span[0]) / this.width) * 100;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    for (let tick = Math.ceil(this.span[0] / step); tick * step <= this.span[1]; tick++) {
      const x = Math.round(this.xOf(tick * step));
      this.box("line", x, top + 5, 1, AXIS_HEIGHT - 5);
      this.context.fillStyle = this.colour("dim");
      if (x + 50 < GUTTER + this.width) this.context.fillText(tick ? moment(tick * step, step) : "0", x + 4, top + 11);
    }
    for (const [time, name] of this.recording.about.listed.marks) {
      if (time < this.span[0] || time > this.span[1]) continue;
      this.box(
        "accent",
        this.xOf(time),
        top + 2,
        Math.min(120, this.context.measureText(name).width + 10),
        AXIS_HEIGHT - 4,
      );
      this.context.fillStyle = this.colour("panel");
      drawText(this.context, name, this.xOf(time) + 4, top + 11, 114);
    }
  }

  /**
   * Stacks layers of columns upwards. Equal neighbours are one rectangle.
   * @param {[colour: string, values: ArrayLike<number>][]} layers @param {number} highest @param {number} top
   * @param {number} height
   */
  columns(layers, highest, top, height) {
    const floors = new Float32Array(this.width);
    for (const [colour, values] of layers) {
      this.context.fillStyle = this.colour(colour);
      for (let x = 0, next = 1; x < this.width; x = next++) {
        while (next < this.width && values[next] === values[x] && floors[next] === floors[x]) next++;
        if (!(values[x] > 0)) continue;
        const tall = Math.min(height - floors[x], Math.max(1, (values[x] / highest) * height));
        this.context.fillRect(GUTTER + x, top + height - floors[x] - tall, next - x, tall);
        floors.fill(floors[x] + tall, x, next);
      }
    }
  }

  /** @param {Coverage} coverage @returns {[string, Float32Array][]} */
  layersOf({ states }) {
    return states.flatMap((values, state) => (values ? [[stateColour(this.recording, state), values]] : []));
  }

  /** Running fills the track, and waiting is a band in it, so that work stands out. */
  track(
    /** @type {Coverage} */ coverage,
    /** @type {number} */ thread,
    /** @type {number} */ top,
    /** @type {number} */ height,
  ) {
    const [start, end] = this.recording
      .lifeOf(thread)
      .map((time) => Math.max(GUTTER, Math.min(this.xOf(time), GUTTER + this.width)));
    this.box("line", start, top + height / 2 - 0.5, end - start, 1);
    const layers = this.layersOf(coverage);
    const active = coverage.states.slice(0, STATE.blocked).filter(Boolean).length;
    this.columns(layers.slice(active), 1, top + 3, height - 6);
    this.columns(layers.slice(0, active), 1, top, height);
  }
}
