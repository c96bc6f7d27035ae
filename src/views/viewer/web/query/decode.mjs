// Unpacks what `Recording::write` and columns.rs packed.

/** @import { ColumnLayout, Description, Numbers, Tables } from "./types.mjs" */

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
 * @param {Uint8Array} bytes @param {number} position @param {Numbers} column
 */
function readValues(bytes, position, column) {
  for (let index = 0; index < column.length; index++) {
    let byte = bytes[position++];
    let value = byte & 0x7f;
    for (let scale = 128; byte >= 0x80; scale *= 128) {
      byte = bytes[position++];
      value += (byte & 0x7f) * scale;
    }
    column[index] = value;
  }
  return position;
}

/** As `readValues`. @param {Uint8Array} bytes @param {number} position @param {Numbers} column */
function readDifferences(bytes, position, column) {
  let previous = 0;
  for (let index = 0; index < column.length; index++) {
    let byte = bytes[position++];
    const sign = 1 - 2 * (byte & 1);
    let value = (byte & 0x7f) >> 1;
    for (let scale = 64; byte >= 0x80; scale *= 128) {
      byte = bytes[position++];
      value += (byte & 0x7f) * scale;
    }
    column[index] = previous += sign * value;
  }
  return position;
}

const ARRAYS = { bytes: Uint8Array, integers: Int32Array, floats: Float64Array };

/**
 * The end of a gzip file has its size, which saves gathering the output and copying it.
 * @param {string[]} pieces Of the file, in Base64.
 */
async function unpack(pieces) {
  const end = fromBase64(pieces.slice(-2).join("").slice(-8));
  const bytes = new Uint8Array(new DataView(end.buffer).getUint32(end.length - 4, true));
  let next = 0;
  const packed = new ReadableStream({
    pull: (stream) => (next < pieces.length ? stream.enqueue(fromBase64(pieces[next++])) : stream.close()),
  });
  const reader = packed.pipeThrough(new DecompressionStream("gzip")).getReader();
  for (let filled = 0, piece; !(piece = await reader.read()).done; filled += piece.value.length)
    bytes.set(piece.value, filled);
  return bytes;
}

/** @param {string[]} pieces @returns {Promise<[Description, Tables]>} */
export async function decode(pieces) {
  const bytes = await unpack(pieces);
  let position = bytes.indexOf(10) + 1;
  /** @type {Description} */
  const description = JSON.parse(new TextDecoder().decode(bytes.subarray(0, position)));
  /** @param {ColumnLayout} layout @param {number} count */
  const readColumn = ({ array, isRelative, constant }, count) => {
    if (array === "bytes" && constant === null) return bytes.subarray(position, (position += count));
    const values = new ARRAYS[array](count);
    if (constant === null) position = (isRelative ? readDifferences : readValues)(bytes, position, values);
    return constant ? values.fill(constant) : values;
  };
  const tables = description.tables.map(({ name, count, columns }) => {
    const filled = columns.map((layout) => [layout.name, readColumn(layout, count)]);
    return [name, { count, ...Object.fromEntries(filled) }];
  });
  return [description, Object.fromEntries(tables)];
}
