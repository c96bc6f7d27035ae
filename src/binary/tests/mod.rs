//! Tests on ELF files that are built in memory or compiled by `cc`.

mod arm64;
mod code_without_tables;
mod damage;
mod fixture;
mod inference;
mod names;
mod symbols;
mod walks;
