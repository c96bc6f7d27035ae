// Where times lie on the timeline's canvases, and what all of them draw: captions, the axis and stacked columns.

import { Coverage } from "../../query/tracks.mjs";
import { drawText } from "../../ui/dom.mjs";
import { moment } from "../../ui/text.mjs";
import { palette } from "../../ui/theme.mjs";
/** @import { Span } from "../../query/types.mjs" */

export const AXIS_HEIGHT = 20;
const RIGHT_MARGIN = 16;

/** A stretch of time across a canvas, with names to its left. */
export class Plot {
  /** @param {Span} span @param {number} pageWidth */
  constructor(span, pageWidth) {
    this.span = span;
    this.left = pageWidth < 1000 ? 180 : 250;
    this.width = Math.max(50, pageWidth - this.left - RIGHT_MARGIN);
    this.right = this.left + this.width;
    /** The time in one pixel. */
    this.step = (span[1] - span[0]) / this.width;
  }

  /** @param {number} x */
  within(x) {
    return Math.max(this.left, Math.min(x, this.right));
  }

  /** A time outside lies on the nearer edge. @param {number} time */
  xOf(time) {
    return this.within(this.left + (time - this.span[0]) / this.step);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.span[0] + (x - this.left) * this.step;
  }

  coverage() {
    return new Coverage(this.span, this.width);
  }
}

export class Painter {
  colour = palette();

  /** @param {CanvasRenderingContext2D} context @param {Plot} plot */
  constructor(context, plot) {
    this.context = context;
    this.plot = plot;
  }

  /** @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
  box(colour, x, y, width, height) {
    this.context.fillStyle = this.colour(colour);
    this.context.fillRect(x, y, width, height);
  }

  /** Marks what is chosen. @param {Span} span @param {number} top @param {number} height */
  outline([start, end], top, height) {
    const [left, right] = [this.plot.xOf(start), this.plot.xOf(end)];
    Object.assign(this.context, { strokeStyle: this.colour("accent"), lineWidth: 2 });
    this.context.strokeRect(left, top, Math.max(1, right - left - 1), height);
  }

  /**
   * The first of some texts that fits, or as much of the last as does.
   * @param {string[]} texts @param {string} colour @param {number} x @param {number} y @param {number} room
   */
  text(texts, colour, x, y, room) {
    const fitting = texts.find((text) => text.length < room / 3 && this.context.measureText(text).width <= room);
    this.context.fillStyle = this.colour(colour);
    drawText(this.context, fitting ?? texts[texts.length - 1], x, y, room);
  }

  /**
   * A name to the left of the plot, and a note after it.
   * @param {string[]} names @param {string} note @param {number} y
   */
  caption(names, note, y, indent = 0, colour = "text") {
    const noteWidth = this.context.measureText(note).width;
    this.context.fillStyle = this.colour("dim");
    this.context.fillText(note, this.plot.left - 10 - noteWidth, y);
    this.text(names, colour, 16 + indent, y, this.plot.left - 32 - indent - noteWidth);
  }

  /** @param {[time: number, name: string][]} marks */
  axis(marks) {
    const [{ span, right }, least] = [this.plot, 100 * this.plot.step];
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    for (let tick = Math.ceil(span[0] / step); tick * step <= span[1]; tick++) {
      const x = Math.round(this.plot.xOf(tick * step));
      this.box("line", x, 5, 1, AXIS_HEIGHT - 5);
      this.context.fillStyle = this.colour("dim");
      if (x + 50 < right) this.context.fillText(tick ? moment(tick * step, step) : "0", x + 4, 11);
    }
    for (const [time, name] of marks.filter(([at]) => at >= span[0] && at <= span[1])) {
      const x = this.plot.xOf(time);
      this.box("accent", x, 2, Math.min(120, this.context.measureText(name).width + 10), AXIS_HEIGHT - 4);
      this.text([name], "panel", x + 4, 11, 114);
    }
  }

  /**
   * Stacks layers of columns upwards. Neighbours that cover the same pixels are one rectangle.
   * @param {[colour: string, values: ArrayLike<number>][]} layers @param {number} highest @param {number} top
   * @param {number} height
   */
  columns(layers, highest, top, height) {
    if (layers.length === 0) return;
    const { left, width } = this.plot;
    const [floors, sums, ceilings] = [new Float32Array(width), new Float64Array(width), new Float32Array(width)];
    for (const [colour, values] of layers) {
      this.context.fillStyle = this.colour(colour);
      for (let x = 0; x < width; x++) {
        sums[x] += (values[x] / highest) * height;
        // Whatever happened at all takes a pixel.
        if (values[x] > 0) ceilings[x] = Math.min(height, Math.max(floors[x] + 1, Math.round(sums[x])));
      }
      for (let x = 0, next = 1; x < width; x = next++) {
        while (next < width && ceilings[next] === ceilings[x] && floors[next] === floors[x]) next++;
        if (ceilings[x] > floors[x])
          this.context.fillRect(left + x, top + height - ceilings[x], next - x, ceilings[x] - floors[x]);
      }
      floors.set(ceilings);
    }
  }
}
