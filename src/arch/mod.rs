//! All that differs by processor, with a folder for each.
//!
//! A [`Processor`] is a constant description of one kind of machine: which registers hold what, how to read its
//! machine code (`code.rs`), how programs make system calls on it ([`Abi`]), and what its kernel looks like.
//! The rest of the crate is written against that description. It gets one at run time, from the name in a recording
//! ([`by_name`]) or from an ELF header ([`by_elf_machine`]), because a file may be read on a machine other than the one
//! that made it. Only `capture/` knows which processor wallprof itself runs on. Where a processor is unknown there is
//! no description, and nothing is guessed: code is not unwound or disassembled, and system calls go by number.
//!
//! [`Registers`] and the unwind [`rule`]s are the plain data in which all processors speak to the unwinder. [`linux`]
//! holds the kernel's constants that do not depend on the processor.
//!
//! To add a processor, give it a folder like `x86_64/` and list it in `known.rs`.

pub mod aarch64;
mod abi;
mod boundaries;
mod code;
mod effect;
mod frame_state;
mod go;
mod inferred;
mod known;
pub mod linux;
mod processor;
mod reach;
mod registers;
pub mod rule;
pub mod x86_64;

pub use abi::{Abi, Field, StatLayout, kernel_number, of_unknown_abi};
pub use boundaries::{Boundaries, Exit, Part, Parts, Reference, ReturnSite};
pub use code::{Disassembled, Executable, Inference, PltStub};
pub use effect::StackEffect;
pub use frame_state::{ChainedCode, FrameState};
pub use go::{GoEntry, GoFrame, GoRole};
pub use known::{ASSUMED_PAGE_SIZE, abi_of, abis, by_elf_machine, by_name, known_titles, processors};
pub use known::{by_32_bit_elf_machine, compat_of, compat_vdso_writer};
pub use processor::{FrameConvention, Processor};
pub use registers::{RegisterMask, Registers};
