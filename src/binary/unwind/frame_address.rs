//! What a walk finds for each frame.

/// The run-time address that a frame is at.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum FrameAddress {
    /// The instruction that runs next: a leaf, or either side of a signal.
    Instruction(u64),
    /// The address after a call, which may be outside the calling function.
    Return(u64),
    /// The number of a place that a virtual machine has named.
    Named(u32),
}

impl FrameAddress {
    /// The upper half of the address that stands for a named place. No processor has such an address.
    const NAMED: u64 = 0xdead_c0de << 32;

    /// The number of the place that an address from `lookup` stands for, if it is not a real one.
    #[inline]
    pub fn name_at(address: u64) -> Option<u32> {
        u32::try_from(address ^ Self::NAMED).ok()
    }

    /// An address inside the instruction that the frame is at.
    pub fn lookup(self) -> u64 {
        match self {
            FrameAddress::Instruction(address) => address,
            FrameAddress::Return(address) => address.wrapping_sub(1),
            FrameAddress::Named(number) => Self::NAMED | u64::from(number),
        }
    }
}
