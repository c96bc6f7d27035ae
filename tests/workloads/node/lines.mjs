// Prints Node's own stack trace before each getppid, from code of every tier. Needs --allow-natives-syntax.
import fs from "node:fs";
import path from "node:path";
import url from "node:url";
import vm from "node:vm";
import { Worker, isMainThread } from "node:worker_threads";

Error.stackTraceLimit = 100;
Error.prepareStackTrace = (_, sites) => sites.filter((site) => !site.isAsync());
let isQuiet = false;
function ask() {
  if (isQuiet) return 1;
  const own = new Error().stack.slice(1).filter((site) => /lines\.mjs|made\.js/.test(site.getFileName()));
  fs.writeSync(1, own.map((site) => `${path.basename(site.getFileName())}:${site.getLineNumber()}`).join(" ") + "\n");
  return process.ppid & 0;
}
%NeverOptimizeFunction(ask);

class Shelf {
  constructor() {
    ask();
  }
  get size() {
    return ask();
  }
}

function* counted() {
  yield ask();
  yield 1 +
    ask();
}

function varied() {
  const shelf = new Shelf();
  for (const _ of counted()) {
    [1].forEach(() =>
      shelf.size);
  }
  try {
    JSON.parse("{");
  } catch {
    JSON.stringify({ toJSON: () => ask() });
  }
}

// Each tier gets its own copy, with two levels to inline. The lines end in each way that JavaScript allows.
const source = `// Ωmega\r\n(function (leaf) {\r
  function inner(x) {\u2028 return x +\r leaf(); }
  function middle(x) {
    x += 1000000;
    return inner(x) +
      inner(x + 1);
  }
  function outer(x) {
    x += leaf();

    return middle(x) + 1;
  }
  return [outer, middle, inner];
})`;

function inTier(compile, leaf = ask) {
  const functions = vm.runInThisContext(source + `//${Math.random()}`, { filename: "made.js", lineOffset: 7 })(leaf);
  isQuiet = true;
  for (const each of functions) %PrepareFunctionForOptimization(each);
  for (let i = 0; i < 20; i++) functions[0](i);
  compile(functions);
  functions[0](1);
  isQuiet = false;
  functions[0](1);
}

async function later() {
  await null;
  ask();
}

varied();
if (isMainThread && !process.execArgv.includes("--jitless")) {
  inTier((functions) => functions.forEach((each) => %CompileBaseline(each)));
  inTier(([outer]) => %OptimizeMaglevOnNextCall(outer));
  inTier(([outer]) => %OptimizeFunctionOnNextCall(outer));
  // The code is thrown away in the middle of its second call, which is in an inlined function.
  for (const optimize of [(outer) => %OptimizeMaglevOnNextCall(outer), (outer) => %OptimizeFunctionOnNextCall(outer)]) {
    let [victim, calls] = [null, 0];
    const discard = () => {
      if (!isQuiet && ++calls === 2) %DeoptimizeFunction(victim);
      return ask();
    };
    %NeverOptimizeFunction(discard);
    inTier(([outer]) => optimize((victim = outer)), discard);
  }
}
({ twin: () => ask() }).twin();
({ twin: () => ask() }).twin();
await later();
// Names are read from the live heap.
setTimeout(() => isMainThread && new Worker(url.fileURLToPath(import.meta.url)), 300);
