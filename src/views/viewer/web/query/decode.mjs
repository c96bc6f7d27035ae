// Unpacks what `Recording::write` and columns.rs packed.

/** @import { Description, Tables } from "./types.mjs" */

/** @param {string} text */
function fromBase64(text) {
  const native = /** @type {{fromBase64?: (text: string) => Uint8Array<ArrayBuffer>}} */ (Uint8Array).fromBase64;
  if (native) return native(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/**
 * Fills a column, and returns the position after it.
 * @param {Uint8Array} bytes @param {number} position @param {Int32Array | Float64Array} column
 * @param {boolean} isRelative
 */
function readColumn(bytes, position, column, isRelative) {
  let previous = 0;
  for (let index = 0; index < column.length; index++) {
    let byte = bytes[position++];
    const isNegative = byte & 1;
    let value = (byte & 0x7f) >> 1;
    for (let scale = 64; byte >= 0x80; scale *= 128) {
      byte = bytes[position++];
      value += (byte & 0x7f) * scale;
    }
    if (isRelative) value = previous = isNegative ? previous - value : previous + value;
    column[index] = value;
  }
  return position;
}

/** @param {string} text @returns {Promise<[Description, Tables]>} */
export async function decode(text) {
  const stream = new Blob([fromBase64(text)]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let position = bytes.indexOf(10) + 1;
  /** @type {Description} */
  const description = JSON.parse(new TextDecoder().decode(bytes.subarray(0, position)));
  const tables = description.tables.map(({ name, count, columns }) => {
    const filled = columns.map(([column, kind]) => {
      const values = kind === "id" || kind === "nearId" ? new Int32Array(count) : new Float64Array(count);
      position = readColumn(bytes, position, values, kind === "nearId" || kind === "time");
      return [column, values];
    });
    return [name, { count, ...Object.fromEntries(filled) }];
  });
  return [description, Object.fromEntries(tables)];
}
