//! Reads Go's function table, `pclntab`. Every offset in it is checked, so damage costs only answers.

use std::ops::Range;

use super::module::{Module, Version};
use crate::arch::Executable;
use crate::binary::Binary;

// The places of the header's fields. All but the first are offsets of the table's parts.
const FUNCTION_COUNT: usize = 8;
const NAMES: usize = 32;
const UNITS: usize = 40;
const FILES: usize = 48;
const VALUES: usize = 56;
const FUNCTIONS: usize = 64;
/// The place of the smallest size of an instruction, in which distances in the code are counted.
const QUANTUM: usize = 6;

// The places of a function's fields. Its fixed part ends with its kind, its flags, padding and a count.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILE_NUMBERS: usize = 20;
const LINES: usize = 24;
const SERIES_COUNT: usize = 28;
const UNIT: usize = 32;
/// Which of a function's further series says what is inlined where, and which of its data lists those calls.
const INLINED_SERIES: usize = 2;
const INLINED_DATA: usize = 3;

const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;
const ASSEMBLY: u8 = 4;

// These are far above what a compiler makes.
const TEXT_LIMIT: usize = 64 << 10;
const STEP_LIMIT: usize = 1 << 20;
const INLINING_LIMIT: usize = 256;

/// The functions of one Go file. All addresses are ELF virtual addresses.
pub struct Table {
    module: Module,
    count: usize,
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// The kind that marks generated wrappers. Its number changes between releases.
    wrapper_kind: Option<u8>,
}

/// One function that has code of its own.
#[derive(Clone)]
pub struct Function<'a> {
    table: &'a Table,
    /// It includes the padding up to the next function.
    pub range: Range<u64>,
    /// From the start of its entry to the end of the table. It holds at least the entry's fixed part.
    entry: &'a [u8],
}

/// A function, inlined or not, and the place in its source that an address belongs to.
pub struct Place<'a> {
    pub name: &'a [u8],
    pub is_wrapper: bool,
    pub file: Option<&'a [u8]>,
    /// 0 when unknown.
    pub line: u32,
}

fn number_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

/// Takes a number of up to five bytes, with seven bits in each.
fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |high, byte| high << 7 | u32::from(byte & 0x7f)))
}

impl Table {
    /// `None` if the file has no table, or one that is damaged or of an unknown version.
    pub fn read(binary: &Binary) -> Option<Table> {
        let module = Module::find(binary)?;
        let field = |place| number_at(&module.table, place).filter(|&value| value < module.table.len());
        let mut table = Table {
            count: field(FUNCTION_COUNT)?,
            names: field(NAMES)?,
            units: field(UNITS)?,
            files: field(FILES)?,
            values: field(VALUES)?,
            functions: field(FUNCTIONS)?,
            wrapper_kind: None,
            module,
        };
        // A release that moves the fields of `moduledata` must not shift all names.
        if table.code_range()?.start != table.module.lowest_address {
            return None;
        }
        // Wrappers have the last kind, which follows this function's.
        let after_switch = table.find("runtime.systemstack_switch").and_then(|switch| switch.kind().checked_add(1));
        let last = table.functions().map(|function| function.kind()).max();
        table.wrapper_kind = last.filter(|_| last == after_switch);
        Some(table)
    }

    /// From the start of the first function to the end of the last.
    pub fn code_range(&self) -> Option<Range<u64>> {
        Some(self.start_of(0)?..self.start_of(self.count)?)
    }

    /// In order of address.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    /// The function with this name, and not the wrapper of the same name that adapts it to another ABI.
    pub fn find(&self, name: &str) -> Option<Function<'_>> {
        self.functions().find(|function| function.has_name(name) && !function.is_wrapper())
    }

    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            (low, high) = if self.start_of(middle)? <= address { (middle, high) } else { (low, middle) };
        }
        self.function(low).filter(|function| function.range.contains(&address))
    }

    /// The list of functions has a start and the place of an entry for each, and then the end of the last.
    fn start_of(&self, index: usize) -> Option<u64> {
        self.module.text.checked_add(number_at(&self.module.table, self.functions + 8 * index)? as u64)
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let offset = number_at(&self.module.table, self.functions + 8 * index + 4)?;
        let entry =
            self.module.table.get(self.functions + offset..).filter(|entry| entry.len() >= self.entry_size())?;
        Some(Function { table: self, range: self.start_of(index)?..self.start_of(index + 1)?, entry })
    }

    /// The size of the fixed part of a function's entry.
    fn entry_size(&self) -> usize {
        if self.module.version == Version::Go1_18 { 40 } else { 44 }
    }

    /// The text that starts at `offset` in a part of the table. An offset into the middle of one is a sign of damage.
    fn text(&self, part: Range<usize>, offset: usize) -> Option<&[u8]> {
        let (before, rest) = self.module.table.get(part)?.split_at_checked(offset)?;
        let text = std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(TEXT_LIMIT)]).ok()?.to_bytes();
        (matches!(before, [] | [.., 0]) && !text.is_empty()).then_some(text)
    }

    fn name(&self, offset: usize) -> Option<&[u8]> {
        self.text(self.names..self.units, offset)
    }
}

impl<'a> Function<'a> {
    /// As the linker has it, such as `main.(*Store).Get`.
    pub fn name(&self) -> Option<&'a [u8]> {
        self.table.name(self.field(NAME))
    }

    fn has_name(&self, name: &str) -> bool {
        let rest = self.table.module.table.get(self.table.names + self.field(NAME)..).unwrap_or_default();
        matches!(rest.strip_prefix(name.as_bytes()), Some([0, ..]))
    }

    /// Whether the compiler made it to adapt a call of another function. Go's tracebacks leave these out.
    pub fn is_wrapper(&self) -> bool {
        Some(self.kind()) == self.table.wrapper_kind
    }

    /// Whether Go's tracebacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.flags() & TOP_FRAME != 0
    }

    /// Whether it sets the stack pointer in ways that `frame_size` does not follow.
    pub fn writes_stack_pointer(&self) -> bool {
        self.flags() & WRITES_STACK_POINTER != 0
    }

    pub fn is_assembly(&self) -> bool {
        self.flags() & ASSEMBLY != 0
    }

    /// How far the stack pointer at `address` lies below the one that the function began with. `None` for C code.
    pub fn frame_size(&self, address: u64) -> Option<i32> {
        self.value(self.field(FRAME_SIZES), address)
    }

    /// The functions at `address`, innermost first. This one is last.
    pub fn places(&self, file: &dyn Executable, address: u64) -> Option<Vec<Place<'a>>> {
        let (name, is_wrapper) = (self.name()?, self.is_wrapper());
        let (mut places, mut address) = (Vec::new(), address);
        while let Some(index) = self.inlined_index(address) {
            let Some((place, call)) = self.inlined(file, index, address).filter(|_| places.len() < INLINING_LIMIT)
            else {
                // The line belongs to a function whose name is lost.
                return Some(vec![Place { name, is_wrapper, file: None, line: 0 }]);
            };
            places.push(place);
            address = call;
        }
        places.push(self.place(name, is_wrapper, address));
        Some(places)
    }

    /// Whether the code at `address` belongs to a function that was inlined in this one.
    pub fn is_inlined_at(&self, address: u64) -> bool {
        self.inlined_index(address).is_some()
    }

    fn field(&self, place: usize) -> usize {
        number_at(self.entry, place).unwrap_or(0)
    }

    fn kind(&self) -> u8 {
        self.entry[self.table.entry_size() - 4]
    }

    fn flags(&self) -> u8 {
        self.entry[self.table.entry_size() - 3]
    }

    /// A series gives a value for each address, as pairs of a change and the length of code for which it holds.
    fn value(&self, series: usize, address: u64) -> Option<i32> {
        let table = &self.table.module.table;
        let mut rest = table.get(self.table.values + series..).filter(|_| series != 0)?;
        let (mut value, mut end) = (-1_i32, self.range.start);
        for step in 0..STEP_LIMIT {
            let change = take_varint(&mut rest).filter(|&change| change != 0 || step == 0)?;
            // The lowest bit is the sign.
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(u64::from(take_varint(&mut rest)?) * u64::from(table[QUANTUM]))?;
            if address < end {
                return Some(value);
            }
        }
        None
    }

    fn place(&self, name: &'a [u8], is_wrapper: bool, address: u64) -> Place<'a> {
        let (table, number) = (self.table, |series| u32::try_from(self.value(self.field(series), address)?).ok());
        let file = number(FILE_NUMBERS).and_then(|number| {
            let offset = number_at(&table.module.table, table.units + 4 * (self.field(UNIT) + number as usize))?;
            table.text(table.files..table.values, offset)
        });
        Place { name, is_wrapper, file, line: number(LINES).unwrap_or(0) }
    }

    fn inlined_index(&self, address: u64) -> Option<u64> {
        let series = self.field(self.table.entry_size() + 4 * INLINED_SERIES);
        self.value(series, address).filter(|_| self.field(SERIES_COUNT) > INLINED_SERIES)?.try_into().ok()
    }

    /// The inlined function at `address`, and an address that stands for its call.
    fn inlined(&self, file: &dyn Executable, index: u64, address: u64) -> Option<(Place<'a>, u64)> {
        let (table, entry_size) = (self.table, self.table.entry_size());
        let (size, kind, name, call) =
            if table.module.version == Version::Go1_18 { (20, 2, 12, 16) } else { (16, 0, 4, 8) };
        let list = number_at(self.entry, entry_size + 4 * (self.field(SERIES_COUNT) + INLINED_DATA))
            .filter(|_| usize::from(self.entry[entry_size - 1]) > INLINED_DATA)?;
        let record = file.read_loaded(table.module.function_data.checked_add(list as u64 + size * index)?, size)?;
        let call = self.range.start.checked_add(number_at(&record, call)? as u64)?;
        let (name, is_wrapper) = (table.name(number_at(&record, name)?)?, Some(record[kind]) == table.wrapper_kind);
        self.range.contains(&call).then(|| (self.place(name, is_wrapper, address), call))
    }
}
