// Which processes and threads a query lists, and in which order.

/** @import { Query } from "./query.mjs" */
/** @import { Recording } from "./recording.mjs" */

/** @param {Query} query @param {number} thread */
export function isAlive({ recording, span }, thread) {
  const { start, end } = recording.about.threads[thread];
  return start < span[1] && (end ?? Infinity) >= span[0];
}

/** For each process, its kept threads that are alive in the span. @param {Query} query */
export function listedThreads(query) {
  const { processes, threads } = query.recording.about;
  const listed = processes.map(() => /** @type {number[]} */ ([]));
  threads.forEach(({ process }, id) => {
    const isThere = isAlive(query, id) && (!query.tail || query.tail.parts(id, ...query.span).length > 0);
    if (query.selection.threads[id] && isThere && !processes[process].placeholder) listed[process].push(id);
  });
  return listed;
}

/** One that goes on through `exec` counts once. @param {Query} query */
export function taskCounts(query) {
  const { processes } = query.recording.about;
  const listed = listedThreads(query);
  const repeats = processes.filter(
    ({ parent, pid }, id) =>
      listed[id].length &&
      parent !== null &&
      listed[parent].length &&
      processes[parent].replaced &&
      processes[parent].pid === pid,
  );
  return {
    processes: listed.filter((ids) => ids.length).length - repeats.length,
    threads: listed.flat().length - repeats.length,
  };
}

/** @template T @param {T[]} roots @param {(item: T) => T[]} childrenOf */
export function depthFirst(roots, childrenOf) {
  const [ordered, pending] = [/** @type {T[]} */ ([]), [...roots].reverse()];
  for (let item = pending.pop(); item !== undefined; item = pending.pop()) {
    ordered.push(item);
    for (const child of [...childrenOf(item)].reverse()) pending.push(child);
  }
  return ordered;
}

/**
 * The threads that have events. The busiest tree comes first, and in it children follow in the order of their starts.
 * @param {Recording} recording
 */
export function threadsInTreeOrder(recording) {
  return recording.once("thread order", () => {
    const { processes, threads } = recording.about;
    const nodes = processes.map(() => ({
      depth: 0,
      samples: 0,
      threads: /** @type {number[]} */ ([]),
      children: /** @type {number[]} */ ([]),
    }));
    const { samplesSites, slicesSites, waitsSites, syscallsSites, spansSites, samples } = recording.tables;
    const seen = new Uint8Array(threads.length);
    for (const sites of [samplesSites, slicesSites, waitsSites, syscallsSites, spansSites])
      sites.thread.forEach((thread) => (seen[thread] = 1));
    threads.forEach(({ process }, id) => seen[id] && nodes[process].threads.push(id));
    processes.forEach(({ parent }, id) => {
      if (parent === null) return;
      nodes[parent].children.push(id);
      nodes[id].depth = nodes[parent].depth + 1;
    });
    const roots = [...processes.keys()].filter((id) => processes[id].parent === null);
    if (roots.length > 1) {
      samples.site.forEach((site) => nodes[threads[samplesSites.thread[site]].process].samples++);
      for (let id = processes.length - 1; id >= 0; id--) {
        const { parent } = processes[id];
        if (parent !== null) nodes[parent].samples += nodes[id].samples;
      }
      roots.sort((a, b) => nodes[b].samples - nodes[a].samples);
    }
    return depthFirst(roots, (id) => nodes[id].children).flatMap((id) =>
      nodes[id].threads.map((thread, rank) => ({ thread, depth: nodes[id].depth, isFirst: rank === 0 })),
    );
  });
}
