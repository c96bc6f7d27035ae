//! The table of grouping keys. A new key is one line here, and a function in `grouping` that makes its rows.

use super::files::file_rows;
use super::grouping::{
    cpu_rows, function_rows, layer_rows, line_rows, module_rows, process_rows, reason_rows, syscall_rows, thread_rows,
};
use super::locks::lock_rows;
use super::row::TableRow;
use super::spans::span_rows;
use crate::query::{Query, Result, Split, Weights};

/// Each line is: `Variant: name, split, whether it has callees, function;`. The function takes the query and the
/// weights, which were kept apart by that split.
macro_rules! keys {
    ($($variant:ident: $name:literal, $split:expr, $has_callees:expr, $rows:path;)*) => {
        /// What `--by` names: what one row of a table stands for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum GroupBy {
            $($variant),*
        }

        impl GroupBy {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }

            /// Whether the key comes from the frames of a stack, so that a row's total can exceed its own amount.
            pub fn has_callees(self) -> bool {
                match self {
                    $(Self::$variant => $has_callees),*
                }
            }

            pub(super) fn split(self) -> Split {
                match self {
                    $(Self::$variant => $split),*
                }
            }

            pub(super) fn rows(self, query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
                match self {
                    $(Self::$variant => $rows(query, weights)),*
                }
            }
        }
    };
}

const OF_FRAMES: bool = true;
const OF_ENTRIES: bool = false;

keys! {
    Function: "function", Split::None, OF_FRAMES, function_rows;
    Line: "line", Split::None, OF_FRAMES, line_rows;
    Module: "module", Split::None, OF_FRAMES, module_rows;
    Layer: "layer", Split::None, OF_FRAMES, layer_rows;
    Process: "process", Split::None, OF_ENTRIES, process_rows;
    Thread: "thread", Split::None, OF_ENTRIES, thread_rows;
    Cpu: "cpu", Split::Cpu, OF_ENTRIES, cpu_rows;
    Span: "span", Split::None, OF_ENTRIES, span_rows;
    Syscall: "syscall", Split::None, OF_ENTRIES, syscall_rows;
    Reason: "reason", Split::Reason, OF_ENTRIES, reason_rows;
    Lock: "lock", Split::None, OF_ENTRIES, lock_rows;
    File: "file", Split::None, OF_ENTRIES, file_rows;
}
