//! Reads the tables in which HotSpot describes its structs, types and constants to debuggers.

use crate::runtimes::vm::Target;
use rustc_hash::FxHashMap;

const PREFIX: &[u8] = b"gHotSpotVM";
const MOST_ROWS: u64 = 8192;
const LONGEST_ROW: u64 = 256;
const LONGEST_TEXT: usize = 512;
const PAGE: u64 = 4096;

/// Where the file has the variables that lead to the tables, by their names without the common prefix.
#[derive(Default)]
pub struct Exports(FxHashMap<Box<[u8]>, u64>);

impl Exports {
    pub const NEEDED: &str = "Structs StructEntryArrayStride StructEntryTypeNameOffset StructEntryFieldNameOffset \
        StructEntryTypeStringOffset StructEntryIsStaticOffset StructEntryOffsetOffset StructEntryAddressOffset \
        Types TypeEntryArrayStride TypeEntryTypeNameOffset TypeEntrySizeOffset \
        IntConstants IntConstantEntryArrayStride IntConstantEntryNameOffset IntConstantEntryValueOffset";

    pub fn note(&mut self, symbol: &[u8], address: u64) {
        self.0.extend(symbol.strip_prefix(PREFIX).map(|name| (name.into(), address)));
    }

    pub fn are_complete(&self) -> bool {
        Self::NEEDED.split(' ').all(|name| self.0.contains_key(name.as_bytes()))
    }
}

/// An integer or a pointer in a struct.
#[derive(Clone, Copy, Debug, Default)]
pub struct Field {
    pub offset: u64,
    pub size: u8,
}

impl Field {
    pub const fn word(offset: u64) -> Self {
        Self { offset, size: 8 }
    }

    pub fn bytes(self, object: &[u8]) -> Option<&[u8]> {
        object.get(self.offset as usize..)?.get(..self.size.into())
    }

    /// Its value, without a sign, in a copy of the struct.
    pub fn of(self, object: &[u8]) -> Option<u64> {
        Some(self.bytes(object)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn address(self, object: u64) -> u64 {
        object.wrapping_add(self.offset)
    }

    /// Its value in the live struct at that address.
    pub fn read(self, object: u64, target: &Target) -> Option<u64> {
        let mut bytes = [0; 8];
        let part = bytes.get_mut(..self.size.into())?;
        (target.read_up_to(self.address(object), part) == part.len()).then(|| u64::from_le_bytes(bytes))
    }
}

#[derive(Default)]
pub struct Tables {
    /// By `Class::_field`: the name of its type, and its offset. A static field has its address in the file instead.
    pub fields: FxHashMap<String, (String, u64)>,
    pub sizes: FxHashMap<String, u64>,
    pub constants: FxHashMap<String, i32>,
    /// The JVM's version, such as `17.0.2+8`, and a longer text that also names its variant.
    pub release: String,
    pub description: String,
}

impl Tables {
    /// `None` until the library has filled them, and once the process is gone.
    pub fn read(exports: &Exports, bias: u64, target: &Target) -> Option<Self> {
        let export = |name: &str| target.u64(exports.0.get(name.as_bytes())?.wrapping_add(bias));
        let column = |name: &str| export(&format!("{name}Offset")).map(Field::word);
        let rows = |table: &str| {
            // The library computes the strides after it has filled the tables.
            let stride = export(&format!("{table}EntryArrayStride")).filter(|size| (1..=LONGEST_ROW).contains(size))?;
            let mut bytes = vec![0; (stride * MOST_ROWS) as usize];
            let len = target.read_up_to(export(&format!("{table}s"))?, &mut bytes);
            bytes.truncate(len);
            (len > 0).then_some((bytes, stride as usize))
        };
        let ((constants, constant_size), (types, type_size)) = (rows("IntConstant")?, rows("Type")?);
        let (structs, struct_size) = rows("Struct")?;
        let (mut tables, mut texts) = (Self::default(), Texts { target, pages: FxHashMap::default() });

        let (class, name) = (column("StructEntryTypeName")?, column("StructEntryFieldName")?);
        let (kind, is_static) = (column("StructEntryTypeString")?, column("StructEntryIsStatic")?);
        let (offset, address) = (column("StructEntryOffset")?, column("StructEntryAddress")?);
        for row in structs.chunks_exact(struct_size).take_while(|row| class.of(row) != Some(0)) {
            let key = format!("{}::{}", texts.at(class.of(row)?)?, texts.at(name.of(row)?)?);
            let is_static = is_static.of(row)? as u32 != 0;
            let place = if is_static { address.of(row)?.wrapping_sub(bias) } else { offset.of(row)? };
            tables.fields.insert(key, (texts.at(kind.of(row)?)?, place));
        }
        let (name, size) = (column("TypeEntryTypeName")?, column("TypeEntrySize")?);
        for row in types.chunks_exact(type_size).take_while(|row| name.of(row) != Some(0)) {
            tables.sizes.insert(texts.at(name.of(row)?)?, size.of(row)?);
        }
        let (name, value) = (column("IntConstantEntryName")?, column("IntConstantEntryValue")?);
        for row in constants.chunks_exact(constant_size).take_while(|row| name.of(row) != Some(0)) {
            tables.constants.insert(texts.at(name.of(row)?)?, value.of(row)? as i32);
        }
        let mut version_text = |name: &str| {
            let Some((_, address)) = tables.fields.get(&format!("Abstract_VM_Version::{name}")) else {
                return Some(String::new());
            };
            // Older versions set these a little later.
            texts.at(target.u64(address.wrapping_add(bias)).filter(|&text| text != 0)?)
        };
        let (release, description) = (version_text("_s_vm_release")?, version_text("_s_internal_vm_info_string")?);
        Some(Self { release, description, ..tables })
    }

    /// `None` if it is missing, or neither an integer nor a pointer.
    pub fn field(&self, name: &str) -> Option<Field> {
        let (kind, offset) = self.fields.get(name)?;
        let kind = kind.trim_start_matches("volatile ").trim_start_matches("const ");
        let size = if kind.ends_with('*') { 8 } else { *self.sizes.get(kind)? };
        (1..=8).contains(&size).then_some(Field { offset: *offset, size: size as u8 })
    }
}

/// Reads many C strings that lie close together.
struct Texts<'a, 'b> {
    target: &'a Target<'b>,
    pages: FxHashMap<u64, Vec<u8>>,
}

impl Texts<'_, '_> {
    /// A null pointer gives an empty text.
    fn at(&mut self, address: u64) -> Option<String> {
        if address == 0 {
            return Some(String::new());
        }
        let bytes = self.pages.entry(address / PAGE).or_insert_with(|| {
            let mut bytes = vec![0; PAGE as usize + LONGEST_TEXT];
            let len = self.target.read_up_to(address / PAGE * PAGE, &mut bytes);
            bytes.truncate(len);
            bytes
        });
        text_in(bytes.get((address % PAGE) as usize..)?)
    }
}

fn text_in(bytes: &[u8]) -> Option<String> {
    let text = bytes.split(|&byte| byte == 0).next().filter(|_| !bytes.is_empty())?;
    Some(String::from_utf8_lossy(&text[..text.len().min(LONGEST_TEXT)]).into_owned())
}

/// The start of the C string at that address.
pub fn short_text(address: u64, target: &Target) -> Option<String> {
    let mut bytes = [0; 96];
    let len = target.read_up_to(address, &mut bytes);
    text_in(&bytes[..len])
}
