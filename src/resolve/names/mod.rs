//! Says what a code address means: which module it is in, and which frame stands for it.
//!
//! Each process has an [`AddressSpace`], which turns an address into a module and an address inside it. [`Locations`]
//! gives each such pair one frame id, shared by all processes, so that the store reads symbols once for each distinct
//! address. Three kinds of frame differ. The kernel's are named here at once, because their functions explain waits
//! ([`KernelRole`]). Generated code gets new frames in each [`Epoch`], because its addresses are reused. And the place
//! where our runtime library waits for the recorder gets a name that says so ([`waiting`]).

mod epoch;
mod frames;
mod interpreters;
mod jvm_stacks;
mod kernel;
mod kernel_roles;
mod kernel_symbols;
mod locations;
mod modules;
mod running_vm;
mod space;
mod vms;
mod waiting;

pub use epoch::Epoch;
pub use kernel::KernelFrame;
pub use kernel_roles::KernelRole;
pub use kernel_symbols::KernelSymbols;
pub use locations::Locations;
pub use modules::Modules;
pub use space::{AddressSpace, Region};
