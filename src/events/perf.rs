//! Decodes perf's records, from a ring buffer or a perf.data file, as perf_event_open(2) lays them out.

use super::{
    Event, EventKind, FileIdentity, Mapping, RawStack, Segment, StackCopy, UNKNOWN_CPU, UpcomingCopy, UserStack,
};
use crate::arch::{Processor, Registers};
use perf_event_open_sys::bindings as sys;

pub const HEADER_LEN: usize = 8;
/// Entries of a call chain from here up say whose frames follow.
const FIRST_CONTEXT_MARK: u64 = sys::PERF_CONTEXT_MAX;
/// What follows this mark is a cookie for a later record, and no address.
const USER_FRAMES_DEFERRED: u64 = -640i64 as u64;

/// The parts of a `perf_event_attr` that decide what its records hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    /// The registers that each sample holds, as a mask of perf's numbers for `processor`.
    pub user_registers: u64,
    /// Without it, registers mean nothing, so copies of the stack are passed over.
    pub processor: Option<&'static Processor>,
    /// Records other than samples end with a trailer that names their thread and time.
    pub sample_id_all: bool,
    /// The index of the metric that its samples count.
    pub metric: usize,
    /// The weight of a sample that carries no period.
    pub period: u64,
}

impl Layout {
    fn has(&self, field: sys::perf_event_sample_format) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    fn trailer_len(&self) -> usize {
        let fields = sys::PERF_SAMPLE_TID
            | sys::PERF_SAMPLE_TIME
            | sys::PERF_SAMPLE_ID
            | sys::PERF_SAMPLE_STREAM_ID
            | sys::PERF_SAMPLE_CPU
            | sys::PERF_SAMPLE_IDENTIFIER;
        if self.sample_id_all { (self.sample_type & u64::from(fields)).count_ones() as usize * 8 } else { 0 }
    }
}

/// The first eight bytes of every record.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: u32,
    pub misc: u16,
    /// The length of the whole record, with this header.
    pub len: usize,
}

impl Header {
    pub fn from_word(word: u64) -> Self {
        Self { kind: word as u32, misc: (word >> 32) as u16, len: (word >> 48) as usize }
    }

    pub fn is_sample(&self) -> bool {
        self.kind == sys::PERF_RECORD_SAMPLE
    }

    fn has(&self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }

    fn in_kernel(&self) -> bool {
        let mode = u32::from(self.misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK;
        matches!(mode, sys::PERF_RECORD_MISC_KERNEL | sys::PERF_RECORD_MISC_GUEST_KERNEL)
    }
}

/// A record that ends before its fields do.
#[derive(Debug)]
pub struct ShortRecord;

/// The part of a record that has not been read yet.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, len: u64) -> Result<&'a [u8], ShortRecord> {
        self.0.split_off(..len as usize).ok_or(ShortRecord)
    }

    fn words(&mut self, count: u64) -> Result<&'a [[u8; 8]], ShortRecord> {
        Ok(self.bytes(count.saturating_mul(8))?.as_chunks().0)
    }

    fn word(&mut self) -> Result<u64, ShortRecord> {
        Ok(u64::from_le_bytes(self.words(1)?[0]))
    }

    fn word_if(&mut self, present: bool) -> Result<Option<u64>, ShortRecord> {
        present.then(|| self.word()).transpose()
    }

    fn pair(&mut self) -> Result<(u32, u32), ShortRecord> {
        self.word().map(halves)
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

/// Turns records into events. It holds the parts of an event that are not slices of its record, and reuses them.
#[derive(Default)]
pub struct Decoder {
    kernel: Vec<u64>,
    user: Vec<u64>,
    registers: Option<Registers>,
    segment: [Segment; 1],
}

impl Decoder {
    /// `body` is the record without its header. Kinds of record that say nothing of use give `None`.
    pub fn decode<'a>(
        &'a mut self,
        layout: &Layout,
        header: Header,
        body: &'a [u8],
    ) -> Result<Option<Event<'a>>, ShortRecord> {
        if header.is_sample() {
            self.sample(layout, header, Fields(body)).map(Some)
        } else {
            side_band(layout, header, body)
        }
    }

    /// The copy of a stack in a sample, which unlike an event borrows only from the record.
    pub fn upcoming_copy<'a>(&mut self, layout: &Layout, header: Header, body: &'a [u8]) -> Option<UpcomingCopy<'a>> {
        let Event { time, pid, tid, kind, .. } = self.sample(layout, header, Fields(body)).ok()?;
        let EventKind::Sample { stack: RawStack { user: UserStack::Copy(copy), .. }, .. } = kind else { return None };
        let (start, &Segment { address, len, .. }) =
            (body.element_offset(copy.bytes.first()?)?, copy.segments.first()?);
        let pieces = vec![(address, &body[start..start + len])];
        Some(UpcomingCopy { time, pid, tid, registers: *copy.registers, pieces })
    }

    fn sample<'a>(
        &'a mut self,
        layout: &Layout,
        header: Header,
        mut fields: Fields<'a>,
    ) -> Result<Event<'a>, ShortRecord> {
        let mut optional = |field| fields.word_if(layout.has(field));
        optional(sys::PERF_SAMPLE_IDENTIFIER)?;
        let ip = optional(sys::PERF_SAMPLE_IP)?;
        let (pid, tid) = halves(optional(sys::PERF_SAMPLE_TID)?.unwrap_or(0));
        let time = optional(sys::PERF_SAMPLE_TIME)?.unwrap_or(0);
        optional(sys::PERF_SAMPLE_ADDR)?;
        optional(sys::PERF_SAMPLE_ID)?;
        optional(sys::PERF_SAMPLE_STREAM_ID)?;
        let cpu = optional(sys::PERF_SAMPLE_CPU)?.map_or(UNKNOWN_CPU, |word| word as u32);
        let weight = optional(sys::PERF_SAMPLE_PERIOD)?.unwrap_or(layout.period);
        if layout.has(sys::PERF_SAMPLE_READ) {
            skip_counter_values(layout.read_format, &mut fields)?;
        }
        let chain_len = fields.word_if(layout.has(sys::PERF_SAMPLE_CALLCHAIN))?.unwrap_or(0);
        self.split_chain(fields.words(chain_len)?, header.in_kernel());
        if let Some(processor) = layout.processor {
            self.user.iter_mut().for_each(|address| *address &= processor.frames.code_address_mask);
        }
        let innermost = if header.in_kernel() { &mut self.kernel } else { &mut self.user };
        if innermost.is_empty() {
            innermost.extend(ip);
        }
        skip_raw_data_and_branches(layout, &mut fields)?;

        self.read_registers(layout, &mut fields)?;
        // perf reserves `room` bytes for the copy of the stack, and says after them how many it could fill.
        let room = fields.word_if(layout.has(sys::PERF_SAMPLE_STACK_USER))?;
        let bytes = fields.bytes(room.unwrap_or(0))?;
        let filled = fields.word_if(!bytes.is_empty())?.unwrap_or(0);
        let user = if let Some(registers) = self.registers.as_ref().filter(|_| room.is_some()) {
            self.segment = [Segment { address: registers.sp(), offset: 0, len: bytes.len().min(filled as usize) }];
            UserStack::Copy(StackCopy { registers, segments: &self.segment, bytes, is_still: false })
        } else if self.user.is_empty() {
            UserStack::None
        } else if let Some(link) = self.registers.as_ref().and_then(Registers::link) {
            UserStack::Linked { chain: &self.user, link }
        } else {
            UserStack::Addresses(&self.user)
        };
        let stack = RawStack { kernel: &self.kernel, user };
        Ok(Event { time, pid, tid, cpu, kind: EventKind::Sample { metric: layout.metric, weight, stack } })
    }

    /// Sorts a call chain into its kernel and user addresses. `in_kernel` holds until the first context mark.
    fn split_chain(&mut self, chain: &[[u8; 8]], mut in_kernel: bool) {
        self.kernel.clear();
        self.user.clear();
        for entry in chain.iter().copied().map(u64::from_le_bytes) {
            match entry {
                USER_FRAMES_DEFERRED => break,
                FIRST_CONTEXT_MARK.. => {
                    in_kernel = matches!(entry, sys::PERF_CONTEXT_KERNEL | sys::PERF_CONTEXT_GUEST_KERNEL)
                }
                // A zero return address ends a chain of frame pointers.
                0 if !self.user.is_empty() => break,
                _ if in_kernel => self.kernel.push(entry),
                _ => self.user.push(entry),
            }
        }
    }

    fn read_registers(&mut self, layout: &Layout, fields: &mut Fields) -> Result<(), ShortRecord> {
        // The ABI is zero for a thread with no user half, and then no registers follow.
        let abi = fields.word_if(layout.has(sys::PERF_SAMPLE_REGS_USER))?.unwrap_or(0);
        self.registers = layout.processor.filter(|_| abi != 0).map(Registers::unknown);
        let mut remaining = if abi == 0 { 0 } else { layout.user_registers };
        while remaining != 0 {
            let value = fields.word()?;
            if let Some(registers) = &mut self.registers {
                registers.set_by_perf_number(remaining.trailing_zeros(), value);
            }
            remaining &= remaining - 1;
        }
        Ok(())
    }
}

fn skip_counter_values(read_format: u64, fields: &mut Fields) -> Result<(), ShortRecord> {
    let count = |flags: u32| u64::from((read_format & u64::from(flags)).count_ones());
    let counters = fields.word_if(count(sys::PERF_FORMAT_GROUP) != 0)?.unwrap_or(1);
    fields.words(count(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING))?;
    fields.words(counters.saturating_mul(1 + count(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST))).map(drop)
}

fn skip_raw_data_and_branches(layout: &Layout, fields: &mut Fields) -> Result<(), ShortRecord> {
    if layout.has(sys::PERF_SAMPLE_RAW) {
        let len = u32::from_le_bytes(*fields.0.first_chunk().ok_or(ShortRecord)?);
        fields.bytes(4 + u64::from(len))?;
    }
    if let Some(branches) = fields.word_if(layout.has(sys::PERF_SAMPLE_BRANCH_STACK))? {
        let has = |flag: u32| u64::from(layout.branch_sample_type & u64::from(flag) != 0);
        fields.words(has(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        fields.words(branches.saturating_mul(3 + has(sys::PERF_SAMPLE_BRANCH_COUNTERS)))?;
    }
    Ok(())
}

/// Decodes a record that is no sample: one about mappings, tasks, switches or losses.
fn side_band<'a>(layout: &Layout, header: Header, body: &'a [u8]) -> Result<Option<Event<'a>>, ShortRecord> {
    let (body, trailer) = body.split_at(body.len().checked_sub(layout.trailer_len()).ok_or(ShortRecord)?);
    let (mut fields, mut trailer) = (Fields(body), Fields(trailer));
    let mut optional = |field| trailer.word_if(layout.sample_id_all && layout.has(field));
    let mut task = halves(optional(sys::PERF_SAMPLE_TID)?.unwrap_or(0));
    let mut time = optional(sys::PERF_SAMPLE_TIME)?.unwrap_or(0);
    optional(sys::PERF_SAMPLE_ID)?;
    optional(sys::PERF_SAMPLE_STREAM_ID)?;
    let cpu = optional(sys::PERF_SAMPLE_CPU)?.map_or(UNKNOWN_CPU, |word| word as u32);

    let kind = match header.kind {
        sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
            task = fields.pair()?;
            match mapping(header, fields)? {
                None => return Ok(None),
                Some(mapping) if header.in_kernel() => EventKind::KernelMap(mapping),
                Some(mapping) => EventKind::Map(mapping),
            }
        }
        sys::PERF_RECORD_COMM => {
            task = fields.pair()?;
            let name = fields.text();
            if header.has(sys::PERF_RECORD_MISC_COMM_EXEC) {
                EventKind::Exec { name }
            } else {
                EventKind::Rename { name }
            }
        }
        sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
            let ((pid, parent_pid), (tid, parent_tid)) = (fields.pair()?, fields.pair()?);
            task = (pid, tid);
            time = if time == 0 { fields.word()? } else { time };
            if header.kind == sys::PERF_RECORD_FORK {
                EventKind::Fork { parent_pid, parent_tid }
            } else {
                EventKind::Exit
            }
        }
        sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE if header.has(sys::PERF_RECORD_MISC_SWITCH_OUT) => {
            EventKind::SwitchOut { preempted: header.has(sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) }
        }
        sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => EventKind::SwitchIn,
        sys::PERF_RECORD_LOST => {
            fields.word()?;
            EventKind::Lost { count: fields.word()?, reason: "a perf buffer was full" }
        }
        sys::PERF_RECORD_LOST_SAMPLES => {
            EventKind::Lost { count: fields.word()?, reason: "the kernel dropped samples" }
        }
        sys::PERF_RECORD_THROTTLE => EventKind::Lost { count: 1, reason: THROTTLED },
        _ => return Ok(None),
    };
    Ok(Some(Event { time, pid: task.0, tid: task.1, cpu, kind }))
}

/// The addresses and name of a BPF function that the kernel has just made, if the record tells of one.
pub fn run_time_function(header: Header, body: &[u8]) -> Option<(std::ops::Range<u64>, &str)> {
    let mut fields = Some(Fields(body)).filter(|_| header.kind == sys::PERF_RECORD_KSYMBOL)?;
    let (start, (len, kind_and_flags)) = (fields.word().ok()?, fields.pair().ok()?);
    let name = std::str::from_utf8(fields.text()).ok()?;
    // The only flag marks a removal.
    (kind_and_flags == sys::PERF_RECORD_KSYMBOL_TYPE_BPF).then(|| (start..start.saturating_add(len.into()), name))
}

/// The reason given for samples that were lost to throttling.
pub const THROTTLED: &str = "the kernel throttled sampling, each time for at least one sample; lower -F or raise -c";

/// `None` for a mapping of data.
fn mapping(header: Header, mut fields: Fields<'_>) -> Result<Option<Mapping<'_>>, ShortRecord> {
    let (start, len, offset) = (fields.word()?, fields.word()?, fields.word()?);
    let mut identity = FileIdentity::Unknown;
    if header.kind == sys::PERF_RECORD_MMAP2 {
        let mut file = Fields(fields.bytes(24)?);
        identity = if header.has(sys::PERF_RECORD_MISC_MMAP_BUILD_ID) {
            let id_len = file.bytes(4)?[0];
            FileIdentity::BuildId(file.bytes(id_len.into())?)
        } else {
            let (major, minor) = file.pair()?;
            FileIdentity::Inode { major, minor, inode: file.word()? }
        };
        let _protection_and_flags = fields.word()?;
    }
    let path = Mapping::without_deleted_suffix(fields.text());
    Ok((!header.has(sys::PERF_RECORD_MISC_MMAP_DATA)).then_some(Mapping { start, len, offset, path, identity }))
}
