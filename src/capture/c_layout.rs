//! Macros that tie Rust to the C headers. The build script turns each header into a module of constants (see
//! build/c_layout.rs), which must be in scope as `c` where a macro is used. A mismatch fails the build.

/// `u16: PIECE, SAMPLE;` defines those constants of the C header, with that type.
macro_rules! constants_from_c {
    ($($kind:ty: $($name:ident),+;)+) => {$($(
        pub const $name: $kind = {
            assert!(c::$name as $kind as u64 == c::$name, "the C constant does not fit this type");
            c::$name as $kind
        };
    )+)+};
}

/// `from START; Name = name { member: u32 }` defines a struct that stands for the C `struct name` from byte START to
/// its end. Every member must have the name, the offset and the size that it has in C.
macro_rules! structs_as_in_c {
    (from $start:expr; $($name:ident = $c_name:ident { $($member:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $member: $kind),* }

        const _: () = {
            assert!(size_of::<$name>() == 0 $(+ size_of::<$kind>())*, "it has padding");
            assert!(
                $start + size_of::<$name>() == c::size::$c_name,
                concat!(stringify!($name), " has another size in C")
            );
            $(
                let (offset, size) = c::field::$c_name::$member;
                assert!(
                    offset == $start + std::mem::offset_of!($name, $member) && size == size_of::<$kind>(),
                    concat!(stringify!($name), ".", stringify!($member), " has another offset or size in C")
                );
            )*
        };
        // SAFETY: it is made of integers, and has no padding.
        unsafe impl aya::Pod for $name {}
    )*};
}

pub(super) use {constants_from_c, structs_as_in_c};
