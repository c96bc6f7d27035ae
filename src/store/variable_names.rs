//! Names the variables that locks are in.

use crate::binary::Variables;
use crate::profile::{Catalog, FutexName, ModuleId};
use crate::resolve::NewVariable;
use rustc_hash::FxHashMap;

/// A file's variables are read only when a thread first waits for one of them.
#[derive(Default)]
pub struct VariableNames(FxHashMap<ModuleId, Variables>);

impl VariableNames {
    /// An address with no symbol is named by its module and offset.
    pub fn name(&mut self, new: &NewVariable, catalog: &Catalog) -> String {
        let variables = self.0.entry(new.module).or_insert_with(|| Variables::read(&new.file.binary, &new.file.search));
        let (base, offset) = variables.at(new.address).unwrap_or((catalog[new.module].name().into(), new.address));
        FutexName::Within(&base, offset).to_string()
    }
}
