//! A queue on disk between a recorder and a reader, so that a slow reader costs neither events nor memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

struct Shared {
    file: File,
    /// Bytes that were written and not read yet.
    unread: AtomicU64,
}

/// The recorder's end of the queue. Each `write` becomes one item, and fails once the reader is gone.
pub struct BacklogWriter {
    shared: Arc<Shared>,
    /// The offset and length of each item.
    items: Sender<(u64, usize)>,
    end: u64,
}

/// The reader's end of the queue.
pub struct BacklogReader {
    shared: Arc<Shared>,
    items: Receiver<(u64, usize)>,
}

/// Makes a queue in `file`, which should be a temporary file without a name.
pub fn new(file: File) -> (BacklogWriter, BacklogReader) {
    let (shared, (sender, receiver)) = (Arc::new(Shared { file, unread: AtomicU64::new(0) }), channel());
    (BacklogWriter { shared: shared.clone(), items: sender, end: 0 }, BacklogReader { shared, items: receiver })
}

impl Write for BacklogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Starting over whenever all has been read means that the file grows only while the reader is behind.
        if self.shared.unread.load(Ordering::Acquire) == 0 {
            self.end = 0;
        }
        self.shared.file.write_all_at(bytes, self.end)?;
        self.shared.unread.fetch_add(bytes.len() as u64, Ordering::AcqRel);
        self.items.send((self.end, bytes.len())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.end += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits for each item, and ends once the writer is gone.
impl Iterator for BacklogReader {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (offset, length) = self.items.recv().ok()?;
        let mut bytes = vec![0; length];
        let read = self.shared.file.read_exact_at(&mut bytes, offset);
        self.shared.unread.fetch_sub(length as u64, Ordering::AcqRel);
        Some(read.map(|()| bytes))
    }
}
