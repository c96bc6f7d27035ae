//! How a recorder is switched on and off, and cut into segments.

use super::Recorder;
use crate::capture::system;
use crate::record::remote::{Inbox, OnCut, Order, Remote, SegmentLimits};
use anyhow::{Context, Result};
use std::os::fd::RawFd;
use std::sync::mpsc::Sender;

pub struct Control {
    inbox: Inbox,
    pub on_cut: OnCut,
    limits: Option<SegmentLimits>,
    is_paused: bool,
    pub was_started: bool,
    segment_start: u64,
    pub segment_rows: usize,
}

impl Control {
    pub fn descriptor(&self) -> RawFd {
        self.inbox.descriptor()
    }
}

impl Recorder {
    /// Call it before a launched subject is released. Orders are carried out during `follow`.
    pub fn take_orders(&mut self, is_paused: bool, limits: Option<SegmentLimits>, on_cut: OnCut) -> Result<Remote> {
        let (remote, inbox) = Remote::new().context("cannot take orders; raise `ulimit -n`")?;
        let (was_started, segment_start) = (!is_paused, self.flushed_at);
        self.control = Some(Control { inbox, on_cut, limits, is_paused, was_started, segment_start, segment_rows: 0 });
        self.resolver.set_paused(is_paused);
        self.store.run(move |store| {
            store.set_paused(is_paused, 0);
            Ok(())
        });
        self.pause_sources_if_wanted();
        Ok(remote)
    }

    /// `exec` switches a launched subject's events on, so this is needed again after it.
    pub(super) fn pause_sources_if_wanted(&mut self) {
        if self.control.as_ref().is_some_and(|control| control.is_paused) {
            self.pause_sources(true);
        }
    }

    fn pause_sources(&mut self, is_paused: bool) {
        self.capture.sources.iter_mut().for_each(|source| source.set_paused(is_paused));
    }

    pub(super) fn obey(&mut self, now: u64) {
        let Some(control) = &mut self.control else { return };
        let is_full = |limits: SegmentLimits| {
            now.saturating_sub(control.segment_start) >= limits.nanoseconds || control.segment_rows >= limits.rows
        };
        let is_paused = control.is_paused;
        let Some((order, done)) = control.inbox.next() else {
            if !is_paused && control.limits.is_some_and(is_full) {
                self.cut(true, false, None);
            }
            return;
        };
        match order {
            Order::Cut => return self.cut(true, is_paused, Some(done)),
            Order::Stop if !is_paused => {
                self.cut(true, true, Some(done));
                return self.pause_sources(true);
            }
            Order::Start if is_paused => {
                self.pause_sources(false);
                self.cut(false, false, None);
            }
            Order::Start | Order::Stop => {}
            Order::Mark(name) => {
                self.resolver.mark(system::now(), &name);
                // Nothing else would end this segment.
                if is_paused {
                    self.cut(true, true, None);
                }
            }
            Order::Gap(reason) => self.resolver.note_gap(now, &reason),
        }
        let _ = done.send(());
    }

    /// Stores all up to one timestamp, from which `is_paused` holds. `written` hears when that is in the file.
    fn cut(&mut self, ends_segment: bool, is_paused: bool, written: Option<Sender<()>>) {
        let now = self.capture.drain(&mut self.resolver);
        let sources = &mut self.capture.sources;
        sources.iter_mut().for_each(|source| source.checkpoint(now, &mut self.resolver));
        let cut = self.resolver.split(now, |sink| sources.iter_mut().for_each(|source| source.report_open(now, sink)));
        self.capture.drain(&mut self.resolver);
        let batch = self.resolver.take_batch_before(cut);
        self.resolver.set_paused(is_paused);
        self.flushed_at = now;
        let Some(control) = &mut self.control else { return };
        (control.is_paused, control.segment_start, control.segment_rows) = (is_paused, now, 0);
        control.was_started |= !is_paused;
        let on_cut = control.on_cut.clone();
        self.is_writing = self.store.run(move |store| {
            let time = batch.time;
            store.run.closed = ends_segment;
            store.add(batch)?;
            if ends_segment {
                on_cut(&store.run, store.rows_since_cut);
                store.cut();
            }
            store.set_paused(is_paused, time);
            let _ = written.map(|written| written.send(()));
            Ok(())
        });
    }
}
