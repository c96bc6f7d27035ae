// turnover.js code|closures: functions that soon die call getppid once each, job0 first. Needs --expose-gc.
const look = () => process.ppid;
const nap = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

// Each function is likely to get the addresses that the one before it had.
function code() {
  for (let i = 0; i < 30; i++) {
    const body = `let sum = 0; for (let k = 0; k < n; k++) sum ^= k; if (n > 9) look(); return sum;`;
    const job = new Function("look", `return function job${i}(n) { ${body} }`)(look);
    for (let call = 0; call < [0, 2000, 30000][i % 3]; call++) job(9);
    job(10);
    nap(i % 2 ? 0 : 15);
    gc();
  }
}

function closures() {
  const makers = Array.from({ length: 100 }, (_, i) =>
    new Function("look", `return () => function job${i}() { return look(); }`)(look),
  );
  for (let round = 0; round < 5; round++) {
    for (const make of makers) {
      make()();
      for (let i = 0; i < 2000; i++) globalThis.sink = makers[i % 100]();
    }
  }
}

nap(300);
({ code, closures })[process.argv[2]]();
nap(300);
