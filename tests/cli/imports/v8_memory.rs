//! The memory of a tiny Node 22, as a seed for mutation. Its thread is in one function six times: in the code of
//! Turbofan and of Maglev, each with it inlined, in baseline code, and in the interpreter.

const STACK: u64 = 32;
const HEAP: u64 = 512;
const CODE: u64 = 8192;
const BUILTINS: u64 = 12288;

struct Image {
    bytes: Vec<u8>,
    next: u64,
}

fn integer(value: u64) -> u64 {
    value << 32
}

impl Image {
    fn put(&mut self, address: u64, words: &[u64]) {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        self.put_bytes(address, &bytes);
    }

    fn put_bytes(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn add(&mut self, words: &[u64]) -> u64 {
        let address = self.next;
        self.put(address, words);
        self.next += 8 * words.len() as u64;
        address + 1
    }

    fn map(&mut self, kind: u64) -> u64 {
        self.add(&[HEAP + 1, kind << 32])
    }

    fn object(&mut self, kind: u64, fields: &[u64]) -> u64 {
        let map = self.map(kind);
        self.add(&[&[map], fields].concat())
    }

    /// A string, or an array of bytes.
    fn text(&mut self, kind: u64, bytes: &[u8]) -> u64 {
        let object =
            self.object(kind, &[&[integer(bytes.len() as u64)], &vec![0; bytes.len().div_ceil(8)][..]].concat());
        self.put_bytes(object + 15, bytes);
        object
    }

    fn array(&mut self, words: &[u64]) -> u64 {
        self.object(129, &[&[integer(words.len() as u64)], words].concat())
    }

    /// Returns where its 64 bytes of instructions begin.
    fn code(&mut self, kind: u64, data: u64, table: u64) -> u64 {
        let stream = CODE + 256 * (kind - 10);
        let (map, code) = (self.map(133), self.object(131, &[data, table, 0, stream + 1, 0, 64 << 32 | kind]));
        self.put(stream, &[map, code]);
        stream + 32
    }
}

pub fn image() -> Vec<u8> {
    let mut image = Image { bytes: vec![0; BUILTINS as usize + 72], next: HEAP };
    image.map(200);
    let (head, tail, name) =
        (image.text(8, b"\r\n\n"), image.text(8, b"function f() {}"), image.text(8, b"file:///f%20"));
    let source = image.object(9, &[integer(18), head, tail]);
    let script = image.object(136, &[source, name, 0, 0, 0, 0, 0, integer(7)]);
    let scope = image.object(135, &[integer(0x1002), 0, 0, tail, 0, integer(3)]);
    let positions = image.text(128, &[2, 20]);
    let bytecode = image.object(130, &[integer(4), 0, positions, 0, 0, 0, 0, 0x0505_0505]);
    let shared = image.object(137, &[bytecode, scope, 0, script, 0, integer(1)]);
    let (vector, closure) = (image.object(201, &[0, 0, shared]), image.object(202, &[0, 0, 0, shared]));

    let (literals, translations) =
        (image.array(&[shared]), image.text(128, &[12, 0, 4, 4, 1, 2, 0, 0, 32, 1, 2, 0, 0]));
    let inlinings = image.text(128, &[[10, 0, 0, 0, 0, 0, 0, 0], [0; 8]].concat());
    let exit = [integer(60), 0, integer(1), 0, 0, integer(8)];
    let data = image.array(&[&[translations, 0, literals, 0, 0, integer(1), shared, inlinings][..], &exit].concat());
    let (inlined, lengths) = (image.text(128, &[2, 0x94, 0x80, 0x80, 0x80, 0x10]), image.text(128, &[20, 4, 40]));
    let (baseline, maglev, turbofan) =
        (image.code(10, bytecode, lengths), image.code(11, data, 0), image.code(12, data, inlined));
    image.put_bytes(maglev + 64, &[1, 0, 0, 0, 0x91, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8, 1, 61, 0]);
    image.put_bytes(turbofan + 8, &[0x48, 0x8b, 0xe5, 0x5d, 0xc3]);
    image.put_bytes(BUILTINS, &[0x90; 64]);
    image.put_bytes(BUILTINS + 64, &[0xff, 0xd1, 0x4c, 0x8b, 0x65, 0xe0]);

    image.put(0, &[turbofan + 8, STACK, STACK + 48]);
    for (frame, caller) in (STACK..).step_by(64).zip([maglev + 8, baseline + 24, BUILTINS + 66, 0]) {
        image.put(frame, &[vector, integer(63), bytecode, 0, closure, 1, frame + 64 + 48, caller]);
    }
    image.bytes
}
