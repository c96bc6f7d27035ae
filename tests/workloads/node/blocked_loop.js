// blocked_loop.js STEP...: runs each step from a timer, with a pause after it in which the event loop sleeps.
"use strict";

const { execSync, spawn } = require("child_process");
const crypto = require("crypto");
const fs = require("fs");
const { Worker } = require("worker_threads");

// It goes by CPU time, so that a busy machine changes no count of samples.
function spin(milliseconds) {
  const used = () => process.cpuUsage().user + process.cpuUsage().system;
  for (const end = used() + milliseconds * 1000; used() < end; ) {
    for (let i = 0; i < 2000; i++) globalThis.sink = i;
  }
}

const steps = {
  crunch(done) {
    spin(200);
    done();
  },
  shellOut(done) {
    execSync("sleep 0.15");
    done();
  },
  pause(done) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150);
    done();
  },
  readSlowFile(done) {
    spawn("sh", ["-c", "sleep 0.2; echo data > fifo"]);
    fs.readFileSync("fifo");
    done();
  },
  inWorker(done) {
    new Worker(__filename, { argv: ["rest", "pause"] }).on("exit", done);
  },
  // These three never block the loop.
  hashInPool(done) {
    crypto.pbkdf2("password", "salt", 200000, 64, "sha512", done);
  },
  rest(done) {
    setTimeout(done, 200);
  },
  saturate(done) {
    let left = 8000;
    setImmediate(function brief() {
      spin(0.03);
      if (left--) setImmediate(brief);
      else done();
    });
  },
};

const names = process.argv.slice(2);
(function next() {
  if (names.length > 0) setTimeout(steps[names.shift()], 30, next);
})();
