//! What Python's frames cost, beside py-spy and memray.

use anyhow::Result;

use crate::bench::{Bench, WORKLOADS};
use crate::rounds::interleave;
use crate::runs::{SLOW_PEER_ROUNDS, Work, added, loss_rows, slowdown, slowdown_row, unavailable, with_time};
use crate::table::Target::AtMost;
use crate::table::{Row, Unit};

const PY_SPY: &[&str] = &["py-spy", "record", "-r", "999", "-f", "raw", "-o", "peer.data"];

pub fn python(bench: &Bench) -> Result<Vec<Row>> {
    let script = format!("{WORKLOADS}/python_work.py");
    let work = Work { bench, command: &["python3", &script] };
    let memray =
        Work { bench, command: &["python3", "-m", "memray", "run", "-qf", "--native", "-o", "peer.data", &script] };
    work.alone()?;
    // The target is far below the noise of one run.
    let [bare, default] = interleave(61, [&|| work.alone(), &|| work.recorded(&[])])?;
    let with_memray = || Ok(memray.alone().unwrap_or_else(unavailable));
    let [alone, heap, under_memray] = interleave(15, [&|| work.alone(), &|| work.recorded(&["--heap"]), &with_memray])?;
    let [before_small, small] = interleave(1, [&|| work.alone(), &|| work.recorded(&["--heap", "--small-objects"])])?;
    let spied = |flags: &[&str]| {
        let command = [PY_SPY, flags, work.command].concat();
        Ok(Work { bench, command: &command }.alone().unwrap_or_else(unavailable))
    };
    let [before, spy, native_spy] =
        interleave(SLOW_PEER_ROUNDS, [&|| work.alone(), &|| spied(&["--"]), &|| spied(&["--native", "--"])])?;
    let memray_adds = added(&under_memray, &alone, 1.0);
    let rows = [
        slowdown_row(with_time("Python, `ast.unparse`", &bare), &default, &bare)
            .against("py-spy", slowdown(&spy, &before))
            .target(AtMost(1.03)),
        slowdown_row("the same", &default, &bare).against("py-spy --native", slowdown(&native_spy, &before)),
        slowdown_row("Python, `--heap`", &heap, &alone).against("memray --native", slowdown(&under_memray, &alone)),
        Row::new("the same: time added", Unit::Seconds, added(&heap, &alone, 1.0))
            .against("memray --native", memray_adds)
            .target(AtMost(memray_adds.value / 3.0)),
        slowdown_row("Python, `--heap --small-objects`", &small, &before_small),
    ];
    Ok(rows.into_iter().chain(loss_rows("Python", &[&default, &heap, &small])).collect())
}
