//! A table whose entries are found by index, without hashing.

/// A vector whose freed places are used again.
#[derive(Default)]
pub struct Places<T> {
    /// A free place holds the default value.
    pub items: Vec<T>,
    free: Vec<usize>,
}

impl<T: Default> Places<T> {
    pub fn add(&mut self, item: T) -> usize {
        let index = self.free.pop().unwrap_or(self.items.len());
        self.items.resize_with(self.items.len().max(index + 1), T::default);
        self.items[index] = item;
        index
    }

    pub fn remove(&mut self, index: usize) -> T {
        self.free.push(index);
        std::mem::take(&mut self.items[index])
    }
}
