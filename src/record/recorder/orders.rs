//! How a recorder is switched on and off, and its recording split into segments.

use crate::capture::{Capture, system};
use crate::record::live_host::LiveHost;
use crate::record::remote::{Inbox, OnSplit, Order, SegmentLimits};
use crate::record::spans::{SpanNews, SpanWatch};
use crate::record::store_thread::StoreThread;
use crate::resolve::Resolver;
use std::os::fd::RawFd;
use std::sync::mpsc::Sender;

/// What a recorder that takes orders remembers between them.
pub struct Control {
    inbox: Inbox,
    pub on_split: OnSplit,
    limits: Option<SegmentLimits>,
    is_paused: bool,
    /// Whether recording was on at any time.
    pub was_started: bool,
    segment_start: u64,
    pub segment_rows: usize,
    pub span_watch: SpanWatch,
}

impl Control {
    pub fn new(inbox: Inbox, on_split: OnSplit, limits: Option<SegmentLimits>, is_paused: bool, now: u64) -> Self {
        let (was_started, span_watch) = (!is_paused, SpanWatch::default());
        Self { inbox, on_split, limits, is_paused, was_started, segment_start: now, segment_rows: 0, span_watch }
    }

    /// Spans that end in a pause are not stored, so they are no news.
    pub fn span_news(&mut self, resolver: &mut Resolver<LiveHost>, now: u64, is_last: bool) -> SpanNews {
        if self.is_paused {
            resolver.spans().take_slow();
        }
        self.span_watch.news(resolver.spans(), now, is_last)
    }

    pub fn descriptor(&self) -> RawFd {
        self.inbox.descriptor()
    }
}

/// The parts of a recorder that an order acts on, borrowed while it is carried out.
pub struct Executor<'r> {
    pub control: &'r mut Control,
    pub capture: &'r mut Capture,
    pub resolver: &'r mut Resolver<LiveHost>,
    pub store: &'r mut StoreThread,
    pub flushed_at: &'r mut u64,
    pub is_writing: &'r mut bool,
}

impl Executor<'_> {
    /// Pauses the sources if the recording is paused. `exec` switches a launched subject's events on, so this is needed
    /// again after it.
    pub fn pause_sources_if_wanted(&mut self) {
        if self.control.is_paused {
            self.pause_sources(true);
        }
    }

    fn pause_sources(&mut self, is_paused: bool) {
        self.capture.sources.iter_mut().for_each(|source| source.set_paused(is_paused));
    }

    /// Carries out the next order, if one waits. Otherwise it ends a segment that has reached its limits.
    pub fn obey(&mut self, now: u64) {
        let control = &mut *self.control;
        let is_full = |limits: SegmentLimits| {
            now.saturating_sub(control.segment_start) >= limits.nanoseconds || control.segment_rows >= limits.rows
        };
        let is_paused = control.is_paused;
        let Some((order, done)) = control.inbox.next() else {
            let has_slow_span = control.span_watch.is_due(self.resolver.spans(), now);
            if !is_paused && (has_slow_span || control.limits.is_some_and(is_full)) {
                self.split(true, false, None);
            }
            return;
        };
        match order {
            Order::Split => return self.split(true, is_paused, Some(done)),
            Order::Stop if !is_paused => {
                self.split(true, true, Some(done));
                return self.pause_sources(true);
            }
            Order::Start if is_paused => {
                self.pause_sources(false);
                self.split(false, false, None);
            }
            Order::Start | Order::Stop => {}
            Order::Mark(name) => {
                self.resolver.mark(system::now(), &name);
                // While recording is paused, nothing else would end the segment that holds the mark.
                if is_paused {
                    self.split(true, true, None);
                }
            }
            Order::Loss(reason) => self.resolver.note_loss(now, &reason),
        }
        let _ = done.send(());
    }

    /// Stores every row up to one moment, from which `is_paused` holds. With `ends_segment`, what has been written up
    /// to there is a whole recording. `written` is told once the rows are in the file.
    fn split(&mut self, ends_segment: bool, is_paused: bool, written: Option<Sender<()>>) {
        let now = self.capture.drain(self.resolver);
        let sources = &mut self.capture.sources;
        sources.iter_mut().for_each(|source| source.checkpoint(now, self.resolver));
        if is_paused || self.control.is_paused {
            self.resolver.cut_spans(now);
        }
        let news = self.control.span_news(self.resolver, now, is_paused);
        let boundary =
            self.resolver.split(now, |sink| sources.iter_mut().for_each(|source| source.report_open(now, sink)));
        self.capture.drain(self.resolver);
        let batch = self.resolver.take_batch_before(boundary);
        self.resolver.set_paused(is_paused);
        *self.flushed_at = now;
        let control = &mut *self.control;
        (control.is_paused, control.segment_start, control.segment_rows) = (is_paused, now, 0);
        control.was_started |= !is_paused;
        let on_split = control.on_split.clone();
        *self.is_writing = self.store.run(move |store| {
            let time = batch.time;
            store.run.closed = ends_segment;
            store.add(batch)?;
            if ends_segment {
                on_split(&store.run, store.rows_since_split, news);
                store.split();
            }
            store.set_paused(is_paused, time);
            let _ = written.map(|written| written.send(()));
            Ok(())
        });
    }
}
