//! The memory of a tiny JVM, as a seed for mutation. Its thread is in a stub, called by a compiled method with another
//! inlined, called by an interpreted one.

/// Each field is a word, and follows the one before it in its group.
const STRUCTS: [&str; 12] = [
    "GrowableArrayBase::_len GrowableArray<int>::_data",
    "VirtualSpace::_low_boundary VirtualSpace::_high_boundary CodeHeap::_segmap CodeHeap::_log2_segment_size",
    "CodeHeap::_memory",
    "HeapBlock::_header",
    "HeapBlock::Header::_used",
    "CodeBlob::_name CodeBlob::_size CodeBlob::_frame_size CodeBlob::_code_offset CodeBlob::_data_offset \
     nmethod::_method nmethod::_compile_id nmethod::_stub_offset nmethod::_deopt_handler_offset \
     nmethod::_deopt_mh_handler_offset nmethod::_orig_pc_offset nmethod::_metadata_offset \
     CompiledMethod::_scopes_data_begin nmethod::_scopes_pcs_offset nmethod::_dependencies_offset",
    "PcDesc::_pc_offset PcDesc::_scope_decode_offset",
    "Method::_constMethod ConstantPool::_length ConstantPool::_pool_holder ConstantPool::_source_file_name_index \
     Klass::_name",
    "ConstMethod::_constMethod_size ConstMethod::_constants ConstMethod::_flags ConstMethod::_code_size \
     ConstMethod::_name_index",
    "Symbol::_length Symbol::_body",
    "StubQueue::_stub_buffer StubQueue::_queue_end CollectedHeap::_total_collections",
    "InterpreterCodelet::_size InterpreterCodelet::_description",
];
const SIZES: [(&str, u64); 7] = [
    ("word", 8),
    ("CodeHeap", 32),
    ("HeapBlock", 8),
    ("nmethod", 120),
    ("PcDesc", 16),
    ("ConstMethod", 40),
    ("ConstantPool", 40),
];
/// The code cache has a block of 256 bytes for each of these.
const INTERPRETER: u64 = 512;
const COMPILED: u64 = 768;
const STUB: u64 = 1024;

struct Image(Vec<u8>);

impl Image {
    fn put(&mut self, address: u64, words: &[u64]) {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        self.0[address as usize..][..bytes.len()].copy_from_slice(&bytes);
    }

    fn add(&mut self, words: &[u64]) -> u64 {
        let address = self.0.len() as u64;
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        address
    }

    fn text(&mut self, text: &str) -> u64 {
        let address = self.0.len();
        self.0.extend(text.as_bytes());
        self.0.resize((address + text.len() + 1).next_multiple_of(8), 0);
        address as u64
    }
}

pub fn image() -> Vec<u8> {
    let mut image = Image(vec![0; 1280]);
    let symbol = image.add(&[1, b'f'.into()]);
    // One struct is the method, its pool and its class.
    let method = image.add(&[0, 2, 0, 1, symbol, 0, symbol]);
    let const_method = image.add(&[7, method, 1, 8, 1, 0, 0x0901]);
    image.put(method, &[const_method, 2, method]);

    let [interpreter, nmethod, stub, returns] =
        ["Interpreter", "nmethod", "stub", "return entry points"].map(|text| image.text(text));
    image.put(INTERPRETER, &[1, interpreter, 248, 0, 120, 248]);
    image.put(INTERPRETER + 128, &[64, returns]);
    image.put(COMPILED, &[1, nmethod, 248, 2, 120, 160, method, 7, 150, 152, 156, 0, 160, COMPILED + 176, 176, 192]);
    image.put(COMPILED + 168, &[method, u64::from_le_bytes([0, 0, 1, 1, 1, 1, 2, 0]), 8, 4]);
    // pop rbp; ret
    image.put(STUB, &[1, stub, 248, 0, 120, 248]);
    image.put(STUB + 128, &[0xc35d]);
    let map = image.add(&[0x0100_0100_0100]);
    let heap = image.add(&[INTERPRETER, STUB + 256, map, 7]);
    let heaps = image.add(&[heap]);
    let (heaps, queue) = (image.add(&[1, heaps]), image.add(&[INTERPRETER + 128, 64, 5]));

    let stack = image.add(&[0; 14]);
    image.put(stack, &[0, COMPILED + 136, stack + 96, INTERPRETER + 160, const_method + 42, 0, 0, 0, 0, method, stack]);
    image.put(128, &[STUB + 128, stack, 0]);

    let (word, version) = (image.text("word"), image.text("17.0.1"));
    let statics = [
        ("CodeCache::_heaps", heaps),
        ("AbstractInterpreter::_code", queue),
        ("Universe::_collectedHeap", queue),
        ("StubRoutines::_call_stub_return_address", STUB + 200),
        ("Abstract_VM_Version::_s_vm_release", version),
        ("Abstract_VM_Version::_s_internal_vm_info_string", version),
        ("Abstract_VM_Version::_vm_security_version", 1),
    ];
    let statics = statics.map(|(name, value)| (name, image.add(&[value])));
    let fields = STRUCTS.iter().flat_map(|group| group.split(' ').zip((0..).step_by(8)));
    let rows = Vec::from_iter(fields.chain(statics).flat_map(|(name, place)| {
        let (class, field) = name.rsplit_once("::").unwrap();
        [image.text(class), image.text(field), word, place]
    }));
    let structs = image.add(&[&rows[..], &[0; 4]].concat());
    let rows = SIZES.map(|(name, size)| [image.text(name), size]);
    let types = image.add(&[rows.as_flattened(), &[0; 2]].concat());
    let has_lines = image.text("ConstMethod::_has_linenumber_table");
    let constants = image.add(&[has_lines, 1, 0, 0]);
    image.put(0, &[structs, 32, 0, 8, 16, 24, 24, 24, types, 16, 0, 8, constants, 16, 0, 8]);
    image.0
}
