//! The entry point for CPython's memory.

use crate::runtimes::python::{Chain, ChainReader, Code, Layout, Thread};
use anyhow::{Context, Result};

/// `data` is a process's memory from address zero, where its runtime is. The last byte picks the version.
pub fn memory(data: &[u8]) -> Result<()> {
    // The runtime library's descriptions lie in memory that the target can write to.
    Code::parse(data).map(|code| code.line_at(data.len() as i32));
    let version = 9 + data.last().context("no memory")? % 7;
    let layout = Layout { code_type: 7, ..Layout::of_version(version.into(), data).context("no layout")? };
    let read = |address: u64, buffer: &mut [u8]| {
        let bytes = data.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    };
    let thread =
        Thread { process: 1, stack_pointer: 0, id: data.len().is_multiple_of(2).then_some(1..=1), futex: None };
    let copied = ChainReader::default().read(&layout, &thread, read).context("no chain")?;
    let (chain, code) = (Chain::parse(&copied.chain).expect("a whole chain"), copied.codes.first().context("no code")?);
    let code = Code::parse(code).expect("a whole description");
    chain.links().for_each(|link| _ = code.line_at(link.position));
    Ok(())
}
