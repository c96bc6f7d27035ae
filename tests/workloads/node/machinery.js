// Spends about the same CPU time in each kind of code that is not a JavaScript function's.
function until(work) {
  const used = () => process.cpuUsage().user;
  for (const end = used() + 150e3; used() < end; ) work();
}

// (func (export "spin") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
const wasm = "0061736d0100000001050160017f0003020100070801047370696e00000a10010e000340200041016b22000d000b0b";
const { spin } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(wasm, "hex"))).exports;
const text = "ab".repeat(500);
const shapes = Array.from({ length: 2000 }, (_, i) => ({ ["key" + (i % 50)]: 0, value: (i * 7919) % 2000 }));

until(function inWasm() {
  spin(1e6);
});
until(function inRegExp() {
  /(a|b)*c/.test(text);
});
until(function inBuiltins() {
  shapes.toSorted((a, b) => a.value - b.value);
});
