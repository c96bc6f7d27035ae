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
# V8's profiler gives the collector's time to no function.
COLLECTOR = "Heap::CollectGarbage"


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


def function_of(stack: str, language: str) -> str | None:
    """The function that the peer would charge. Flight Recorder sees only threads that are running Java code."""
    frames = stack.split(";")
    suffix = "_[j]" if language == "java" else "_[js]"
    named = [index for index, frame in enumerate(frames) if frame.endswith(suffix)]
    if not named or COLLECTOR in stack or language == "java" and named[-1] != len(frames) - 1:
        return None
    return plain(frames[named[-1]].removesuffix(suffix))


def compare(ours: Counter[str], theirs: Counter[str]) -> dict[str, float]:
    our_total, their_total = ours.total(), theirs.total()
    our_top, their_top = ([name for name, _ in counts.most_common(HOTTEST)] for counts in (ours, theirs))
    gaps, errors = [], []
    print("wallprof    peer  standard errors apart", file=sys.stderr)
    for name in dict.fromkeys(their_top + our_top):
        our_share, their_share = ours[name] / our_total, theirs[name] / their_total
        pooled = (ours[name] + theirs[name]) / (our_total + their_total)
        gaps.append(abs(our_share - their_share))
        errors.append(gaps[-1] / (pooled * (1 - pooled) * (1 / our_total + 1 / their_total)) ** 0.5)
        print(f"{our_share:8.1%} {their_share:7.1%} {errors[-1]:5.1f}  {name}", file=sys.stderr)
    return {
        "shared": len(set(our_top) & set(their_top)),
        "compared": len(errors),
        "beyond_error": sum(error > 3 for error in errors),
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
    ours: Counter[str] = Counter()
    samples: Counter[str] = Counter()
    for line in output_of(wallprof, "export", "run.data", "-f", "folded", "-m", "cpu", "-o", "-").splitlines():
        stack, _, nanoseconds = line.rpartition(" ")
        count = 0 if "[unsampled]" in stack else round(int(nanoseconds) / PERIOD)
        samples["all"] += count
        samples["truncated"] += count * ("[truncated]" in stack)
        samples["unnamed"] += count * ("[unknown Java" in stack)
        if function := function_of(stack, language):
            ours[function] += count
    figures = compare(ours, flight_recorder() if language == "java" else cpu_prof())
    figures |= {kind: samples[kind] / samples["all"] for kind in ("truncated", "unnamed")}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
