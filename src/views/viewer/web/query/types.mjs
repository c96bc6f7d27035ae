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
 * @property {string} focus
 * @property {string} ignore
 * @property {boolean} noKernel
 * @property {boolean} keepWrappers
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
 * @property {Record<"steal_ns" | "throttled_ns", number | null>} interference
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
 * @typedef {object} Listed What the numbers in rows stand for. In each list of names, 0 is none.
 * @property {string[]} syscalls
 * @property {string[]} errnos
 * @property {string[]} objects
 * @property {string[]} parks Why goroutines waited.
 * @property {[time: number, name: string][]} marks
 * @property {(number | null)[]} lastRan For each thread, the end of its last slice.
 */

/**
 * @typedef {object} Description
 * @property {string} name
 * @property {Run[]} runs
 * @property {"stacks" | "edges" | "flat"} shape
 * @property {Process[]} processes
 * @property {Thread[]} threads
 * @property {{name: string, kind: "user" | "anonymous" | "marker" | "kernel" | "kernel_module" | "bpf"}[]} modules
 * @property {Measure[]} measures
 * @property {{columns: {name: string, coverage: number | null}[], ratios: Ratio[]} | null} events
 * @property {string[]} metrics
 * @property {string[]} functions
 * @property {string[]} files
 * @property {string[]} reasons
 * @property {boolean[]} pauses For each reason, whether it is a virtual machine's pause.
 * @property {Listed} listed
 * @property {boolean} lacksWaits A filter has left out idle waits, or those outside slow spans.
 * @property {string[]} warnings
 * @property {Record<string, {text: string, newer: boolean}> | null} sources
 * @property {Omit<Filter, "time"> & {metric: string, sumsByName: boolean}} opening
 * @property {[pattern: string, matches: string[]][]} patterns Those of the command line, as Rust matched them.
 * @property {[number, number | null]} window
 * @property {{name: string, count: number, columns: [string, "id" | "nearId" | "amount" | "time"][]}[]} tables
 */

/**
 * @template {string} Ids
 * @template {string} [Amounts=never]
 * @typedef {{count: number} & Record<Ids, Int32Array> & Record<Amounts, Float64Array>} Table
 */

/** @typedef {"wakerKind" | "waker" | "wakerStack"} WakerColumn */

/**
 * @typedef {object} Tables A stack is the index of its innermost node, and 0 is the empty one.
 * @property {Table<"module" | "isWrapper">} functions
 * @property {Table<"function" | "file" | "line" | "isInlined">} places
 * @property {Table<"caller" | "place">} nodes
 * @property {Table<"stack" | "thread" | "metric">} samplesSites
 * @property {Table<"site", "time" | "weight">} samples In the order of their sites.
 * @property {Table<"stack" | "thread">} callsSites
 * @property {Table<"site", "time" | "weight">} calls
 * @property {Table<"stack" | "thread">} heapSites
 * @property {Table<"site", "time" | "allocations" | "allocated" | "freed" | "temporary">} heap
 * @property {Table<"stack" | "thread">} residentSites
 * @property {Table<"site", "time" | "bytes">} resident
 * @property {Table<"thread" | "cpu">} slicesSites
 * @property {Table<"site", "start" | "duration">} slices
 * @property {Table<"stack" | "thread" | "reason" | "object" | "call" | WakerColumn>} waitsSites
 * @property {Table<"site", "start" | "blocked" | "runqueue" | "switches">} waits
 * @property {Table<"stack" | "thread">} spansSites
 * @property {Table<"site", "start" | "duration">} spans The parts of each span that lie in no span inside it.
 * @property {Table<"stack" | "thread" | "park">} goroutinesSites
 * @property {Table<"site", "start" | "duration">} goroutines
 * @property {Table<"stack" | "thread" | "call">} syscallsSites
 * @property {Table<"site" | "errno" | "isTotal", "start" | "duration" | "calls" | "errors">} syscalls
 */

export {};
