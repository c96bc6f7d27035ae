//! HotSpot, the virtual machine of OpenJDK.
//!
//! `libjvm.so` describes its own structs for debuggers (`tables`), which gives a `layout`. With that, an address of
//! generated code leads through the `code_cache` to a `blob`: a compiled method (`nmethod`), the `interpreter`, or a
//! stub. Each `method` has a class, a name and lines.
//!
//! `walk/` steps over frames. One that waits at a Java call has a known size. Any other may be half built or half
//! removed, so its code is followed to its exit (`trace`), and the caller that this gives is checked.
//!
//! Apart from all that, `roles` knows the native functions that say why a thread waits.

mod blob;
mod code_cache;
mod file;
mod interpreter;
mod layout;
mod machine;
mod method;
mod methods;
mod nmethod;
mod roles;
mod stream;
mod stub_names;
mod tables;
mod trace;
mod walk;

pub use file::{Library, find};
pub use roles::{JvmRoles, Roles};
pub use tables::Exports;
