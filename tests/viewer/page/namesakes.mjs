// A made-up `perf script` file of a build, in which programs and the kernel have functions of the same names.

import { writeFileSync } from "node:fs";
import { exported } from "./support.mjs";

const KERNEL = "[kernel.kallsyms]";
/** The process, its number of samples, and its stack from the root as `function@module`. */
const STACKS = [
  ["make", 4, "main@make update@make xmalloc@make"],
  ["cc1", 30, "main@cc1 parse@cc1 xmalloc@cc1"],
  ["as", 6, "main@as bfd_open@libbfd.so xmalloc@libbfd.so"],
  ["git", 25, "main@git unpack@git inflate@libz.so.1.2.13 libz.so.1.2.13+0xaa60@libz.so.1.2.13"],
  ["git", 20, "main@git read@libc.so.6"],
  ["git", 15, `main@git read@${KERNEL} do_syscall_64@${KERNEL}`],
];

let time = 0;
const samples = STACKS.flatMap(([name, count, stack]) => {
  const frames = stack
    .split(" ")
    .toReversed()
    .map((frame) => {
      const [symbol, module] = frame.split("@");
      return module === KERNEL
        ? `\tffffffff81000010 ${symbol}+0x1 (${module})\n`
        : `\t1234 ${symbol}+0x1 (/opt/${module})\n`;
    });
  const pid = 10 + STACKS.findIndex(([other]) => other === name);
  return Array.from(
    { length: count },
    () => `${name} ${pid} [000] ${(1 + ++time / 1000).toFixed(6)}: 1000000 cpu-clock:\n${frames.join("")}\n`,
  );
});
writeFileSync("namesakes", samples.join(""));

export const namesakes = exported("namesakes.html", "namesakes");
export const namesakesSvg = exported("namesakes.svg", "namesakes");
