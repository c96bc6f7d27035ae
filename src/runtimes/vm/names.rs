//! Numbers the places that virtual machines name. A line of a function has one number, in whichever process it runs.

use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Java,
    JavaScript,
    /// Generated code that has no source and is worth seeing, or a mark for a frame whose name is unknown.
    Stub,
    /// Code that only runs the program's functions, such as an interpreter. Readers fold it away.
    Interpreter,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub kind: Kind,
    /// The source file. Code without one has a name in brackets here, which no two kinds may share.
    pub file: Arc<str>,
    pub name: Arc<str>,
    /// Zero if unknown.
    pub first_line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(u32);

#[derive(Default)]
pub struct Names {
    functions: Vec<Function>,
    function_ids: FxHashMap<Function, FunctionId>,
    places: Vec<(FunctionId, u32)>,
    place_numbers: FxHashMap<(FunctionId, u32), u32>,
    /// The numbers of the marks for frames whose names are unknown.
    unknowns: Vec<u32>,
}

impl Names {
    pub fn function(&mut self, function: Function) -> FunctionId {
        *self.function_ids.entry(function).or_insert_with_key(|function| {
            self.functions.push(function.clone());
            FunctionId(self.functions.len() as u32 - 1)
        })
    }

    /// The number to push for a line of a function. The line is zero if unknown.
    #[inline]
    pub fn at(&mut self, function: FunctionId, line: u32) -> u32 {
        *self.place_numbers.entry((function, line)).or_insert_with(|| {
            self.places.push((function, line));
            self.places.len() as u32 - 1
        })
    }

    /// The number to push for code that has no source.
    pub fn without_source(&mut self, kind: Kind, module: &str, name: &str) -> u32 {
        let function = self.function(Function { kind, file: module.into(), name: name.into(), first_line: 0 });
        let number = self.at(function, 0);
        if name.starts_with("[unknown") && !self.is_unknown(number) {
            self.unknowns.push(number);
        }
        number
    }

    #[inline]
    pub fn is_unknown(&self, number: u32) -> bool {
        self.unknowns.contains(&number)
    }

    pub fn has(&self, number: u32) -> bool {
        (number as usize) < self.places.len()
    }

    /// The function and the line that a number stands for.
    pub fn place(&self, number: u32) -> (&Function, u32) {
        let (FunctionId(index), line) = self.places[number as usize];
        (&self.functions[index as usize], line)
    }
}
