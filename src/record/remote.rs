//! Orders for a running recorder, from other threads.

use super::spans::{SpanLimits, SpanNews};
use crate::profile::Run;
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

/// What a recorder can be told to do.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start,
    Stop,
    /// End the segment, so that what has been written is a whole recording.
    Split,
    /// Give this moment a name.
    Mark(String),
    /// Record a loss with this reason.
    Loss(String),
}

/// Called on the writing thread at each split, with the run and the number of rows of the segment that has ended.
pub type OnSplit = Arc<dyn Fn(&Run, u64, SpanNews) + Send + Sync>;

/// A segment ends by itself when it reaches any of these limits.
#[derive(Clone, Copy)]
pub struct SegmentLimits {
    pub nanoseconds: u64,
    pub rows: usize,
    pub spans: Option<SpanLimits>,
}

/// The handle through which another thread gives orders. The recorder sleeps on descriptors and not on a channel, so
/// each order also sends a byte through a socket, the bell, to wake it.
pub struct Remote {
    /// The inbox holds the only other reference, so the count says whether the recorder is still there.
    ends: Arc<()>,
    orders: Sender<(Order, Sender<()>)>,
    bell: UnixStream,
}

/// The recorder's end of a [`Remote`].
pub struct Inbox {
    _end: Arc<()>,
    orders: Receiver<(Order, Sender<()>)>,
    bell: UnixStream,
    /// Keeps the socket open. Otherwise the bell would be readable for ever once the remote is dropped.
    _other_end: UnixStream,
}

impl Remote {
    pub(super) fn new() -> io::Result<(Self, Inbox)> {
        let ((sender, orders), (rope, bell)) = (channel(), UnixStream::pair()?);
        bell.set_nonblocking(true)?;
        let ends = Arc::new(());
        let inbox = Inbox { _end: ends.clone(), orders, bell, _other_end: rope.try_clone()? };
        Ok((Self { ends, orders: sender, bell: rope }, inbox))
    }

    /// Whether the recorder still takes orders.
    pub fn is_heard(&self) -> bool {
        Arc::strong_count(&self.ends) > 1
    }

    /// Returns once the order has taken effect.
    pub fn order(&self, order: Order) -> Result<()> {
        let (done, answer) = channel();
        if self.orders.send((order, done)).is_ok() {
            let _ = (&self.bell).write(&[1]);
        }
        answer.recv().map_err(|_| anyhow!("the recording has ended"))
    }
}

impl Inbox {
    pub fn descriptor(&self) -> RawFd {
        self.bell.as_raw_fd()
    }

    /// An order, and where to say that it is done.
    pub fn next(&mut self) -> Option<(Order, Sender<()>)> {
        self.bell.read_exact(&mut [0]).ok()?;
        self.orders.try_recv().ok()
    }
}
