// What src/views/viewer/ writes for each recording. Times are nanoseconds from its start.

/** @typedef {"nanoseconds" | "bytes" | "count"} Unit */
/** @typedef {{name: string, unit: Unit, isEvent: boolean}} Measure */

/**
 * @typedef {object} Ratio One column of the table of events, divided by another.
 * @property {string} name
 * @property {string} meaning
 * @property {number} numerator
 * @property {number} denominator
 * @property {number} factor
 * @property {boolean} isPercent
 */
/** @typedef {[start: number, end: number]} Span The end is left out. */

/**
 * @typedef {object} Filter As `query::Filter`.
 * @property {number[]} pids
 * @property {number[]} tids
 * @property {string[]} comms
 * @property {Span | null} time
 * @property {string[]} focus A stack must match each of these, where Rust has one.
 * @property {string[]} ignore
 * @property {boolean} noKernel
 * @property {boolean} keepWrappers
 * @property {boolean} noIdle
 * @property {number | null} slowerThan
 */

/**
 * @typedef {object} Run
 * @property {string} command
 * @property {boolean} launched
 * @property {string} source
 * @property {number} duration
 * @property {string | null} exit
 * @property {number} cpuPeriod
 * @property {{user_ns: number, system_ns: number, peak_rss_bytes: number} | null} usage
 * @property {Record<"kernel" | "machine" | "switches", boolean>} recorded
 * @property {string[] | null} sampleCounts Set for an imported file whose rows are sums.
 */

/**
 * @typedef {object} Process
 * @property {number} run
 * @property {number} pid
 * @property {number | null} parent
 * @property {string} name
 * @property {string} program
 * @property {string} subcommand
 * @property {string} command
 * @property {string} brief The command in few words.
 * @property {string} label Its node in a call tree.
 * @property {string} shortLabel Its node in a diff.
 * @property {number | null} end
 * @property {string | null} exit
 * @property {boolean} replaced
 * @property {boolean} placeholder
 */

/**
 * @typedef {object} Thread
 * @property {number} process
 * @property {number} tid
 * @property {string} name
 * @property {number} start
 * @property {number | null} end
 * @property {number | null} creator
 */

/**
 * @typedef {object} Module
 * @property {string} name
 * @property {string} label As much of its path as tells it from the others.
 * @property {"user" | "anonymous" | "marker" | "kernel" | "kernel_module" | "bpf"} kind
 * @property {string | null} language
 */

/**
 * @typedef {object} WaitKind What like waits share. A site is a few functions, innermost first.
 * @property {string} program With its subcommand.
 * @property {number} reason
 * @property {boolean} isIdle
 * @property {string} call
 * @property {string} object
 * @property {number[]} site
 * @property {string} waker Empty if unknown.
 * @property {boolean} isWokenByThread
 * @property {number[]} wakerSite
 * @property {number} pathPart The same for kinds that are one part of the critical path.
 */

/** @typedef {{name: string, kind: string, owner: string | null, maySignal: boolean}} Lock */
/** @typedef {{program: string, site: number[]}} LockSite */

/**
 * @typedef {object} Listed What the numbers in rows stand for. In each list but the last two, 0 is none.
 * @property {string[]} syscalls
 * @property {string[]} errnos
 * @property {string[]} files Those that system calls and waits were on.
 * @property {{file: number, reads: boolean, writes: boolean}[][]} ends The files of one system call.
 * @property {string[]} parks Why goroutines waited.
 * @property {string[]} spans
 * @property {WaitKind[]} waits
 * @property {Lock[]} locks
 * @property {LockSite[]} lockSites
 * @property {[time: number, name: string][]} marks
 * @property {(number | null)[]} lastRan For each thread, the end of its last slice.
 */

/**
 * @typedef {object} Decisions What `report` makes of the whole recording.
 * @property {string[]} warnings
 * @property {{topic: string, figure: string, text: string}[]} findings Lines of its summary.
 * @property {boolean} showsPath The critical path explains the length of the run.
 * @property {boolean} knowsIdle
 * @property {[id: number, remark: string][]} remarks On functions that are not the program's.
 * @property {string[]} strippedModules
 * @property {string[]} lockCaveats
 * @property {string[]} fileCaveats
 */

/**
 * @typedef {object} ColumnLayout
 * @property {string} name
 * @property {"bytes" | "integers" | "floats"} array
 * @property {boolean} isRelative
 * @property {number | null} constant
 */

/**
 * @typedef {object} Description
 * @property {string} name
 * @property {Run[]} runs
 * @property {"stacks" | "edges" | "flat"} shape
 * @property {Process[]} processes
 * @property {Thread[]} threads
 * @property {Module[]} modules
 * @property {Measure[]} measures
 * @property {{columns: {name: string, coverage: number | null}[], ratios: Ratio[]} | null} events
 * @property {string[]} metrics
 * @property {string[]} functions
 * @property {string[]} files
 * @property {string[]} reasons
 * @property {boolean[]} pauses For each reason, whether it is a virtual machine's pause.
 * @property {Listed} listed
 * @property {Decisions} decisions
 * @property {Record<string, {text: string, newer: boolean}> | null} sources
 * @property {Omit<Filter, "time"> & {metric: string, sumsByName: boolean}} opening
 * @property {[pattern: string, matches: string[]][]} patterns Those of the command line, as Rust matched them.
 * @property {[number, number | null]} window
 * @property {{name: string, count: number, columns: ColumnLayout[]}[]} tables
 */

/** @typedef {Uint8Array | Int32Array | Float64Array} Numbers The narrowest that fits, so never `map` one. */

/**
 * @template {string} Ids
 * @template {string} [Amounts=never]
 * @typedef {{count: number} & Record<Ids, Int32Array> & Record<Amounts, Numbers>} Table
 */

/**
 * @template {string} Amounts
 * @typedef {Table<never, "site" | Amounts>} Rows
 */

/** @typedef {"wakerKind" | "waker" | "wakerStack"} WakerColumn */
/** @typedef {"file" | "lock" | "waiter" | "holder"} ObjectColumn The last two are among the lock sites. */

/**
 * @typedef {object} Tables A stack is the index of its innermost node, and 0 is the empty one.
 * @property {Table<"module" | "isWrapper" | "firstLine">} functions
 * @property {Table<"function" | "file" | "line" | "isInlined">} places
 * @property {Table<"caller" | "place">} nodes
 * @property {Table<"stack" | "first" | "second" | "third">} callSites The functions by which `report` names a stack.
 * @property {Table<"metric" | "thread" | "stack">} samplesSites In the order of these.
 * @property {Rows<"time" | "weight">} samples In the order of their sites.
 * @property {Table<"stack" | "thread">} callsSites
 * @property {Rows<"time" | "weight">} calls
 * @property {Table<"stack" | "thread">} heapSites
 * @property {Rows<"time" | "allocations" | "allocated" | "freed" | "temporary">} heap
 * @property {Table<"stack" | "thread">} residentSites
 * @property {Rows<"time" | "bytes">} resident
 * @property {Table<"process">} sizesSites
 * @property {Rows<"time" | "bytes" | "highest">} sizes Readings of a process's resident size.
 * @property {Table<"thread" | "cpu">} slicesSites
 * @property {Rows<"start" | "duration">} slices
 * @property {Table<"stack" | "thread" | "reason" | "isIdle" | "kind" | WakerColumn | ObjectColumn>} waitsSites
 * @property {Rows<"start" | "blocked" | "runqueue" | "switches">} waits
 * @property {Table<"stack" | "thread" | "name">} spansSites
 * @property {Rows<"start" | "duration">} spans Those of a thread are in the order of their ends.
 * @property {Table<never, "span" | "start" | "duration">} spanParts The parts of spans that lie in no span inside.
 * @property {Table<"stack" | "thread" | "park" | "isIdle">} goroutinesSites
 * @property {Rows<"start" | "duration">} goroutines
 * @property {Table<"stack" | "thread" | "call" | "isIdle">} syscallsSites
 * @property {Rows<"start" | "duration" | "calls" | "errors" | "errno" | "isTotal" | "ends" | "bytes">} syscalls
 *   `bytes` is one more than the call moved, or 0 if that is unknown.
 */

export {};
