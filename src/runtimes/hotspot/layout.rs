//! Where one build of HotSpot keeps what is needed to name its frames.

use super::stream::Encoding;
use super::tables::{Field, Tables};
use std::ops::RangeInclusive;

/// The tables give offsets, but not what a field means or how a stream is packed. So later versions are refused.
const KNOWN_VERSIONS: RangeInclusive<u32> = 11..=25;
const LARGEST_STRUCT: u64 = 4096;

pub struct Layout {
    pub version: u32,
    pub encoding: Encoding,
    pub statics: Statics,
    pub heap: HeapLayout,
    pub blob: BlobLayout,
    pub nmethod: NmethodLayout,
    pub method: MethodLayout,
    pub interpreter: InterpreterLayout,
    pub total_collections: Field,
}

/// Variables. Each one's offset is its address in the file, so it is read as a field of the file's bias.
pub struct Statics {
    pub code_heaps: Field,
    pub interpreter_code: Field,
    pub call_stub_return: Field,
    pub collected_heap: Field,
}

/// `CodeHeap`, the array of those, and the header of a block in one.
pub struct HeapLayout {
    pub array_len: Field,
    pub array_data: Field,
    pub size: usize,
    pub start: Field,
    pub end: Field,
    pub segment_map: Field,
    pub segment_shift: Field,
    pub block_size: usize,
    pub block_is_used: Field,
}

/// A field that points into a blob. Versions differ in which ones are pointers.
#[derive(Clone, Copy)]
pub enum Place {
    Pointer(Field),
    Offset(Field),
}

impl Place {
    /// `header` is a copy of the start of the blob at `blob`.
    pub fn of(self, header: &[u8], blob: u64) -> Option<u64> {
        match self {
            Place::Pointer(field) => field.of(header),
            Place::Offset(field) => Some(blob.wrapping_add(field.of(header)?)),
        }
    }
}

pub struct BlobLayout {
    pub name: Field,
    pub size: Field,
    pub frame_words: Field,
    pub code: Place,
    pub data_offset: Field,
}

pub struct NmethodLayout {
    pub size: usize,
    pub method: Field,
    pub compile_id: Field,
    pub stubs: Place,
    pub deopt_handlers: [Place; 2],
    pub original_pc: Field,
    pub pcs_offset: Field,
    pub debug_data: DebugData,
    pub pc_size: usize,
    pub pc_offset: Field,
    pub pc_scope: Field,
}

/// Where a compiled method has its table of addresses, its scopes, and the methods that those refer to (its metadata).
pub enum DebugData {
    /// All in the blob: metadata, scopes, addresses, and then dependencies.
    InBlob { metadata_offset: Field, scopes: Field, dependencies_offset: Field },
    /// From version 23, addresses and then scopes are in a block of their own.
    Apart { block: Field, block_size: Field, scopes_offset: Field, metadata: Metadata },
}

pub enum Metadata {
    /// At this offset in the blob's data.
    InData(Field),
    /// From version 25, in a third block, after the relocations.
    Apart { block: Field, block_size: Field, relocation_size: Field },
}

/// `Method`, and the structs that lead from it to its names.
pub struct MethodLayout {
    pub const_method: Field,
    pub const_size: usize,
    pub const_words: Field,
    pub pool: Field,
    pub flags: Field,
    pub has_lines: u64,
    pub code_size: Field,
    pub name_index: Field,
    pub pool_size: usize,
    pub pool_len: Field,
    pub pool_class: Field,
    pub source_index: SourceIndex,
    pub class_name: Field,
    pub symbol_len: Field,
    pub symbol_text: u64,
}

pub enum SourceIndex {
    InPool(Field),
    InClass(Field),
}

/// `StubQueue` and `InterpreterCodelet`.
pub struct InterpreterLayout {
    pub buffer: Field,
    pub end: Field,
    pub codelet_size: Field,
    pub description: Field,
}

/// Looks things up by the names that they have had. The error is the last of those.
struct Lookup<'a>(&'a Tables);

type Described<T> = Result<T, &'static str>;

impl Lookup<'_> {
    fn field(&self, name: &'static str) -> Described<Field> {
        self.0.field(name).ok_or(name)
    }

    fn either(&self, old: &'static str, new: &'static str) -> Described<Field> {
        self.field(old).or_else(|_| self.field(new))
    }

    fn place(&self, pointer: &'static str, offset: &'static str) -> Described<Place> {
        self.field(pointer).map(Place::Pointer).or_else(|_| self.field(offset).map(Place::Offset))
    }

    fn offset(&self, name: &'static str) -> Described<u64> {
        self.0.fields.get(name).map(|field| field.1).filter(|&offset| offset < LARGEST_STRUCT).ok_or(name)
    }

    fn nested(&self, outer: &'static str, inner: &'static str) -> Described<Field> {
        let inner = self.field(inner)?;
        Ok(Field { offset: inner.address(self.offset(outer)?), ..inner })
    }

    fn size(&self, name: &'static str) -> Described<usize> {
        self.0.sizes.get(name).filter(|size| (1..LARGEST_STRUCT).contains(size)).map(|&size| size as usize).ok_or(name)
    }

    fn constant(&self, name: &'static str) -> Described<u64> {
        self.0.constants.get(name).map(|&value| value as u64).ok_or(name)
    }
}

impl Layout {
    /// The error is a clause that says why the JVM's frames cannot be read.
    pub fn new(tables: &Tables) -> Result<Self, String> {
        if tables.description.contains("Zero VM") {
            return Err("it is the Zero variant of HotSpot, whose frames wallprof does not know".into());
        }
        let (first, last) = KNOWN_VERSIONS.into_inner();
        let unknown = |what: &str| format!("it is {what}, and wallprof knows OpenJDK {first} to {last}");
        // Up to Java 8, HotSpot had numbers of its own, of which 25 was the last.
        if !tables.fields.contains_key("Abstract_VM_Version::_vm_security_version") {
            return Err(unknown("Java 8 or older"));
        }
        let number = tables.release.split(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default();
        let version = number.parse().ok().filter(|version| KNOWN_VERSIONS.contains(version));
        let version = version.ok_or_else(|| {
            unknown(&format!("Java {}", if number.is_empty() { "without a version" } else { number }))
        })?;
        Self::of_version(version, &Lookup(tables))
            .map_err(|name| unknown(&format!("a build of Java {version} that does not describe {name}")))
    }

    fn of_version(version: u32, the: &Lookup) -> Described<Self> {
        Ok(Self {
            version,
            encoding: if version < 20 { Encoding::WithZeros } else { Encoding::WithoutZeros },
            statics: Statics {
                code_heaps: the.field("CodeCache::_heaps")?,
                interpreter_code: the.field("AbstractInterpreter::_code")?,
                call_stub_return: the.field("StubRoutines::_call_stub_return_address")?,
                collected_heap: the.field("Universe::_collectedHeap")?,
            },
            heap: HeapLayout {
                array_len: the.either("GenericGrowableArray::_len", "GrowableArrayBase::_len")?,
                array_data: the.field("GrowableArray<int>::_data")?,
                size: the.size("CodeHeap")?,
                start: the.nested("CodeHeap::_memory", "VirtualSpace::_low_boundary")?,
                end: the.nested("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
                segment_map: the.nested("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
                segment_shift: the.field("CodeHeap::_log2_segment_size")?,
                block_size: the.size("HeapBlock")?,
                block_is_used: the.nested("HeapBlock::_header", "HeapBlock::Header::_used")?,
            },
            blob: BlobLayout {
                name: the.field("CodeBlob::_name")?,
                size: the.field("CodeBlob::_size")?,
                frame_words: the.field("CodeBlob::_frame_size")?,
                code: the.place("CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
                data_offset: the.field("CodeBlob::_data_offset")?,
            },
            nmethod: NmethodLayout::new(the)?,
            method: MethodLayout::new(the)?,
            interpreter: InterpreterLayout {
                buffer: the.field("StubQueue::_stub_buffer")?,
                end: the.field("StubQueue::_queue_end")?,
                codelet_size: the.field("InterpreterCodelet::_size")?,
                description: the.field("InterpreterCodelet::_description")?,
            },
            total_collections: the.field("CollectedHeap::_total_collections")?,
        })
    }

    /// The tables leave it out, but it follows the count of all collections in every known version.
    pub fn full_collections(&self) -> Field {
        let all = self.total_collections;
        Field { offset: all.address(all.size.into()), ..all }
    }

    /// Whether a thread of its own frees compiled code. In later versions only the collector does.
    pub fn has_sweeper(&self) -> bool {
        self.version < 20
    }
}

impl NmethodLayout {
    fn new(the: &Lookup) -> Described<Self> {
        let debug_data = match the.field("nmethod::_immutable_data") {
            Err(_) => DebugData::InBlob {
                metadata_offset: the.field("nmethod::_metadata_offset")?,
                scopes: the.field("CompiledMethod::_scopes_data_begin")?,
                dependencies_offset: the.field("nmethod::_dependencies_offset")?,
            },
            Ok(block) => DebugData::Apart {
                block,
                block_size: the.field("nmethod::_immutable_data_size")?,
                scopes_offset: the.field("nmethod::_scopes_data_offset")?,
                metadata: match the.field("CodeBlob::_mutable_data") {
                    Err(_) => Metadata::InData(the.field("nmethod::_metadata_offset")?),
                    Ok(block) => Metadata::Apart {
                        block,
                        block_size: the.field("CodeBlob::_mutable_data_size")?,
                        relocation_size: the.field("CodeBlob::_relocation_size")?,
                    },
                },
            },
        };
        Ok(Self {
            size: the.size("nmethod")?,
            method: the.either("CompiledMethod::_method", "nmethod::_method")?,
            compile_id: the.field("nmethod::_compile_id")?,
            stubs: Place::Offset(the.field("nmethod::_stub_offset")?),
            deopt_handlers: [
                the.place("CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset")?,
                the.place("CompiledMethod::_deopt_mh_handler_begin", "nmethod::_deopt_mh_handler_offset")?,
            ],
            original_pc: the.field("nmethod::_orig_pc_offset")?,
            pcs_offset: the.field("nmethod::_scopes_pcs_offset")?,
            debug_data,
            pc_size: the.size("PcDesc")?,
            pc_offset: the.field("PcDesc::_pc_offset")?,
            pc_scope: the.field("PcDesc::_scope_decode_offset")?,
        })
    }
}

impl MethodLayout {
    fn new(the: &Lookup) -> Described<Self> {
        let in_pool = the.field("ConstantPool::_source_file_name_index").map(SourceIndex::InPool);
        let in_class = the.field("InstanceKlass::_source_file_name_index").map(SourceIndex::InClass);
        let has_lines = the.constant("ConstMethod::_has_linenumber_table");
        Ok(Self {
            const_method: the.field("Method::_constMethod")?,
            const_size: the.size("ConstMethod")?,
            const_words: the.field("ConstMethod::_constMethod_size")?,
            pool: the.field("ConstMethod::_constants")?,
            flags: the.either("ConstMethod::_flags", "ConstMethod::_flags._flags")?,
            has_lines: has_lines.or(the.constant("ConstMethodFlags::_misc_has_linenumber_table"))?,
            code_size: the.field("ConstMethod::_code_size")?,
            name_index: the.field("ConstMethod::_name_index")?,
            pool_size: the.size("ConstantPool")?,
            pool_len: the.field("ConstantPool::_length")?,
            pool_class: the.field("ConstantPool::_pool_holder")?,
            source_index: in_class.or(in_pool)?,
            class_name: the.field("Klass::_name")?,
            symbol_len: the.field("Symbol::_length")?,
            symbol_text: the.offset("Symbol::_body")?,
        })
    }
}
