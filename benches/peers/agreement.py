#!/usr/bin/env python3
"""agreement.py WALLPROF java|node COMMAND…: compare wallprof with the runtime's own profiler, in one run of COMMAND.

COMMAND must pass JAVA_FLAGS or NODE_FLAGS on to the runtime. Each sample counts for its innermost Java or JavaScript
function. The hottest functions go to stderr, and the figures to stdout as JSON.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

HOTTEST = 10
# In nanoseconds, at wallprof's default rate.
PERIOD = 1e9 / 999
# V8's profiler gives the collector's time to no function, and stops as the process exits, to write its file.
UNSEEN = re.compile("Heap::CollectGarbage|node::ReallyExit|node::profiler::")


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, errors="replace").stdout


def plain(name: str) -> str:
    """The name without what tells one lambda or anonymous function from another, since each profiler has its way."""
    if "$$Lambda" in name:
        return "(lambda)"
    return "(anonymous)" if not name or name.startswith("(anonymous") else re.sub(r"[: ]\d+$", "", name)


def flight_recorder() -> Counter[str]:
    jfr = Path(shutil.which(os.environ.get("JAVA", "java")) or "java").resolve().with_name("jfr")
    text = output_of(jfr, "print", "--events", "jdk.ExecutionSample", "--stack-depth", "1", "peer.jfr")
    return Counter(plain(name) for name in re.findall(r"stackTrace = \[\n\s+([^(\n]+)\(", text))


def cpu_prof() -> Counter[str]:
    profile = json.loads(Path("peer.cpuprofile").read_text())
    frames = {node["id"]: node["callFrame"] for node in profile["nodes"]}
    parents = {child: node["id"] for node in profile["nodes"] for child in node.get("children", [])}
    counts: Counter[str] = Counter()
    for node in profile["samples"]:
        while node in parents and not frames[node]["url"]:
            node = parents[node]
        if frames[node]["url"]:
            counts[plain(frames[node]["functionName"])] += 1
    return counts


class Ours:
    """wallprof's samples, by the function that the peer should charge."""

    def __init__(self, language: str) -> None:
        self.suffix = "_[j]" if language == "java" else "_[js]"
        self.own: Counter[str] = Counter()
        # When a function is in a builtin that has no frame, V8's profiler charges its caller. These count the samples
        # that each function can lose and gain in that way.
        self.may_lose: Counter[str] = Counter()
        self.may_gain: Counter[str] = Counter()

    def add(self, stack: str, count: int) -> None:
        frames = stack.split(";")
        named = [plain(frame.removesuffix(self.suffix)) for frame in frames if frame.endswith(self.suffix)]
        # Flight Recorder sees only threads that are running Java code.
        if not named or UNSEEN.search(stack) or self.suffix == "_[j]" and not frames[-1].endswith(self.suffix):
            return
        self.own[named[-1]] += count
        if frames[-1].startswith("Builtins_") and frames[-2].endswith(self.suffix) and len(named) > 1:
            self.may_lose[named[-1]] += count
            self.may_gain[named[-2]] += count


def compare(ours: Ours, theirs: Counter[str]) -> dict[str, float]:
    our_total, their_total = ours.own.total(), theirs.total()
    our_top, their_top = ([name for name, _ in counts.most_common(HOTTEST)] for counts in (ours.own, theirs))
    gaps, errors, unexplained = [], [], []
    print("wallprof    peer  standard errors apart: all, and beyond builtins", file=sys.stderr)
    for name in dict.fromkeys(their_top + our_top):
        our_share, their_share = ours.own[name] / our_total, theirs[name] / their_total
        pooled = (ours.own[name] + theirs[name]) / (our_total + their_total)
        error = (pooled * (1 - pooled) * (1 / our_total + 1 / their_total)) ** 0.5
        allowance = (ours.may_lose if our_share > their_share else ours.may_gain)[name] / our_total
        gaps.append(abs(our_share - their_share))
        errors.append(gaps[-1] / error)
        unexplained.append(max(gaps[-1] - allowance, 0) / error)
        print(f"{our_share:8.1%} {their_share:7.1%} {errors[-1]:5.1f} {unexplained[-1]:5.1f}  {name}", file=sys.stderr)
    return {
        "shared": len(set(our_top) & set(their_top)),
        "compared": len(errors),
        "beyond_error": sum(error > 3 for error in errors),
        "unexplained": sum(error > 3 for error in unexplained),
        "largest_gap": max(gaps),
        "our_samples": our_total,
        "peer_samples": their_total,
    }


def main() -> None:
    wallprof, language, *command = sys.argv[1:]
    Path("peer.jfc").write_text(
        '<configuration version="2.0"><event name="jdk.ExecutionSample"><setting name="enabled">true</setting>'
        '<setting name="period">2 ms</setting></event></configuration>'
    )
    os.environ["JAVA_FLAGS"] = "-XX:StartFlightRecording=filename=peer.jfr,settings=./peer.jfc"
    os.environ["NODE_FLAGS"] = "--cpu-prof --cpu-prof-name=peer.cpuprofile"
    output_of(wallprof, "record", "-q", "-o", "run.data", "--", *command)
    ours = Ours(language)
    samples: Counter[str] = Counter()
    for line in output_of(wallprof, "export", "run.data", "-f", "folded", "--interpreter", "-o", "-").splitlines():
        stack, _, nanoseconds = line.rpartition(" ")
        count = 0 if "[unsampled]" in stack else round(int(nanoseconds) / PERIOD)
        samples["all"] += count
        samples["truncated"] += count * ("[truncated]" in stack)
        samples["unnamed"] += count * ("[unknown Java" in stack)
        ours.add(stack, count)
    figures = compare(ours, flight_recorder() if language == "java" else cpu_prof())
    figures |= {kind: samples[kind] / samples["all"] for kind in ("truncated", "unnamed")}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
