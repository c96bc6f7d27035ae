// A hash table from two numbers to a third. A `Map` would need a string or an object for each key.

export class Pairs {
  #slots = new Int32Array(3 << 12);
  #count = 0;

  /** @param {number} first @param {number} second */
  #find(first, second) {
    const slots = this.#slots;
    const mask = slots.length / 3 - 1;
    const hash = Math.imul(first ^ Math.imul(second, 0x85ebca6b), 0x9e3779b1);
    for (let slot = (hash ^ (hash >>> 15)) & mask; ; slot = (slot + 1) & mask) {
      if (slots[3 * slot + 2] === 0 || (slots[3 * slot] === first && slots[3 * slot + 1] === second)) return 3 * slot;
    }
  }

  /** 0 if there is none. @param {number} first @param {number} second */
  get(first, second) {
    return this.#slots[this.#find(first, second) + 2];
  }

  /** @param {number} first @param {number} second @param {number} value Never 0, for a pair that has none yet. */
  add(first, second, value) {
    if (6 * this.#count++ > this.#slots.length) {
      const old = this.#slots;
      this.#slots = new Int32Array(4 * old.length);
      for (let at = 0; at < old.length; at += 3) if (old[at + 2]) this.#put(old[at], old[at + 1], old[at + 2]);
    }
    this.#put(first, second, value);
  }

  /** @param {number} first @param {number} second @param {number} value */
  #put(first, second, value) {
    const at = this.#find(first, second);
    this.#slots[at] = first;
    this.#slots[at + 1] = second;
    this.#slots[at + 2] = value;
  }
}
