//! The frames that a recorder adds to the stack of a wait in a JVM, between its user and its kernel frames.

/// What a thread of a Java program waits for, where only the JVM's own functions tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JvmMark {
    Collector,
    Safepoint,
    Monitor,
}

impl JvmMark {
    /// The path of the module that these frames have.
    pub const MODULE: &str = "[JVM waits]";

    pub fn name(self) -> &'static str {
        match self {
            Self::Collector => "[waiting for the garbage collector]",
            Self::Safepoint => "[waiting at a safepoint]",
            Self::Monitor => "[waiting for a monitor]",
        }
    }
}
