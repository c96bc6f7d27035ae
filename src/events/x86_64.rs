//! Register numbering on x86-64.

/// The kernel's own code lies below this, and modules and BPF programs above.
pub const FIRST_MODULE_ADDRESS: u64 = 0xffff_ffff_c000_0000;

/// The DWARF number of each register in perf's order, where unwinding has a use for it.
const DWARF_NUMBERS: [Option<u8>; 24] = {
    let mut numbers = [None; 24];
    let classic = [0, 3, 2, 1, 4, 5, 6, 7, 16];
    let mut index = 0;
    while index < classic.len() {
        numbers[index] = Some(classic[index]);
        index += 1;
    }
    // Flags and segment registers come between those and r8 to r15.
    index = 16;
    while index < 24 {
        numbers[index] = Some(index as u8 - 8);
        index += 1;
    }
    numbers
};

/// The `sample_regs_user` that asks for every register that has a DWARF number.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

/// General registers by DWARF number, with the instruction pointer last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RawRegisters {
    pub values: [u64; 17],
    /// Bit N is set if `values[N]` is known.
    pub known: u32,
}

impl RawRegisters {
    pub const SP: usize = 7;
    pub const IP: usize = 16;

    pub fn set(&mut self, number: usize, value: u64) {
        self.values[number] = value;
        self.known |= 1 << number;
    }

    pub fn set_by_perf_number(&mut self, number: u32, value: u64) {
        if let Some(&Some(dwarf_number)) = DWARF_NUMBERS.get(number as usize) {
            self.set(dwarf_number.into(), value);
        }
    }

    pub fn sp(&self) -> u64 {
        self.values[Self::SP]
    }

    pub fn ip(&self) -> u64 {
        self.values[Self::IP]
    }
}
