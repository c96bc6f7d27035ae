//! Damaged memory, built in arrays. The tests of the command line hold the layouts to real interpreters.

use super::*;

const FRAME: usize = 400;
const CODE: usize = 600;
const NAME: usize = 800;

/// A Python 3.9 in which one thread runs the function `f`, with those words written over it.
fn read(changes: &[(usize, u64)]) -> Option<CopiedChain> {
    let (interpreter, state) = (64, 128);
    let thread =
        [(32, interpreter as u64), (interpreter + 8, state as u64), (state + 24, FRAME as u64), (state + 176, 1)];
    let code =
        [(FRAME + 32, CODE as u64), (CODE + 8, 7), (CODE + 40, 12), (CODE + 112, NAME as u64), (CODE + 120, 900)];
    let name = [(NAME + 16, 1), (NAME + 32, 0x64), (NAME + 48, b'f'.into())];
    let mut memory = [0; 1024];
    for &(address, word) in [&thread[..], &code, &name, changes].into_iter().flatten() {
        memory[address..address + 8].copy_from_slice(&word.to_le_bytes());
    }
    let layout = Layout { code_type: 7, ..Layout::of_version(9, &[]).unwrap() };
    let thread = Thread { process: 1, stack_pointer: 0, id: Some(1..=1), futex: None };
    ChainReader::default().read(&layout, &thread, |address, buffer| {
        let bytes = memory.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    })
}

/// How many links the chain has, and whether it is cut.
fn shape(changes: &[(usize, u64)]) -> (usize, bool) {
    let copied = read(changes).unwrap();
    let chain = Chain::parse(&copied.chain).unwrap();
    (chain.links().count(), chain.has(flag::CUT))
}

#[test]
fn a_damaged_chain_is_bounded_and_marked() {
    assert_eq!(shape(&[]), (1, false));
    assert_eq!(shape(&[(FRAME + 24, FRAME as u64)]), (Link::MOST, true));
    assert_eq!(shape(&[(FRAME + 24, u64::MAX - 3)]), (1, true));
    assert_eq!(shape(&[(CODE + 8, 8)]), (0, true));
}

#[test]
fn a_circle_of_other_threads_gives_no_chain() {
    assert!(read(&[(128 + 176, 2), (128 + 8, 128)]).is_none());
}

#[test]
fn a_name_of_huge_length_is_no_name() {
    let code = |changes| Code::parse(&read(changes).unwrap().codes[0]).unwrap();
    assert_eq!((&*code(&[]).name, code(&[]).line_at(0)), ("f", 12));
    assert_eq!(code(&[(NAME + 16, u64::MAX / 2)]).name, "");
}

#[test]
fn code_that_differs_only_in_its_name_has_another_key() {
    let key = |letter: u8| Code::parse(&read(&[(NAME + 48, letter.into())]).unwrap().codes[0]).unwrap().key;
    assert_ne!(key(b'f'), key(b'g'));
}
