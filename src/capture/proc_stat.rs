//! The parser of /proc/PID/stat.

/// The fields of the file that wallprof uses.
#[derive(Debug, Default, PartialEq)]
pub struct Stat {
    pub name: Vec<u8>,
    /// The letter that `ps` shows.
    state: u8,
    pub parent_pid: u32,
    /// The kernel's `PF_` flags.
    flags: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    /// In clock ticks since boot.
    pub start_time: u64,
    /// The size of the address space, in bytes.
    pub virtual_size: u64,
    /// Where the program's own code ends.
    pub code_end: u64,
    /// Where the main thread's stack began. The kernel shows zero to a reader that may not trace the process.
    pub stack_top: u64,
    /// The room that its arguments were given, in bytes. The environment follows.
    pub argument_bytes: u64,
}

impl Stat {
    /// Counts are summed over the whole process. `id` may be that of any of its threads.
    pub fn of_process(id: u32) -> Option<Self> {
        Self::parse(&std::fs::read(format!("/proc/{id}/stat")).ok()?)
    }

    pub fn of_thread(pid: u32, tid: u32) -> Option<Self> {
        Self::parse(&std::fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // The name may hold any bytes, brackets included, so it ends at the last bracket of the line.
        let (open, close) = (line.iter().position(|&byte| byte == b'(')?, line.iter().rposition(|&byte| byte == b')')?);
        let after_name = Vec::from_iter(str::from_utf8(&line[close + 1..]).ok()?.split_whitespace());
        // Fields are numbered as in proc(5), where the first after the name is the third.
        let field = |number: usize| after_name.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: line.get(open + 1..close)?.into(),
            state: after_name.first()?.bytes().next()?,
            parent_pid: field(4)?.try_into().ok()?,
            flags: field(9)?,
            minor_faults: field(10)?,
            major_faults: field(12)?,
            start_time: field(22)?,
            virtual_size: field(23)?,
            code_end: field(27)?,
            stack_top: field(28)?,
            argument_bytes: field(49)?.saturating_sub(field(48)?),
        })
    }

    /// A task that has begun to exit counts as dead, since the kernel reports the exit well before it is a zombie.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, b'Z' | b'X') && self.flags & libc::PF_EXITING as u64 == 0
    }
}

#[cfg(test)]
mod tests {
    use super::Stat;

    #[test]
    fn a_name_that_looks_like_fields_shifts_none() {
        let numbers = String::from_iter((4..=52).map(|number| format!(" {number}")));
        let line = [b"7 (a) Z 1 (\xff\n) S", numbers.as_bytes(), b"\n"].concat();
        let expected = Stat {
            name: b"a) Z 1 (\xff\n".into(),
            state: b'S',
            parent_pid: 4,
            flags: 9,
            minor_faults: 10,
            major_faults: 12,
            start_time: 22,
            virtual_size: 23,
            code_end: 27,
            stack_top: 28,
            argument_bytes: 1,
        };
        assert_eq!(Stat::parse(&line), Some(expected));
        assert_eq!(Stat::parse(b"7 (a) S 1"), None);
    }
}
