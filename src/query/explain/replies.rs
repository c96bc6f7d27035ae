//! How long other servers took to answer. An event loop awaits their replies and new requests in one system call, so no
//! wait shows it, but the time from a write on an outgoing connection to the next data on it does.

use crate::profile::{ProcessId, Syscall};
use crate::query::amount::add;
use crate::query::tally::Tally;
use crate::query::{Query, Result};
use crate::syscalls;
use std::cmp::Reverse;

/// The requests to one address.
#[derive(Clone, Default)]
pub struct Replies {
    /// Escaped already.
    pub peer: String,
    pub answered: u64,
    /// The sum of the times from request to reply, and the longest of them.
    pub time: u64,
    pub longest: u64,
    /// Requests whose connection was closed, or still open at the end, and the time for which they had been out.
    pub unanswered: u64,
    pub unanswered_time: u64,
}

impl Replies {
    pub fn total(&self) -> u64 {
        self.time.saturating_add(self.unanswered_time)
    }
}

#[derive(Clone, Copy)]
enum Step {
    Connect,
    Send,
    Receive,
    Close,
}

fn step_of(number: u32) -> Option<Step> {
    Some(match &*syscalls::name(number) {
        "connect" => Step::Connect,
        "write" | "writev" | "sendto" | "sendmsg" | "sendmmsg" | "sendfile" => Step::Send,
        "read" | "readv" | "recvfrom" | "recvmsg" | "recvmmsg" => Step::Receive,
        "close" => Step::Close,
        _ => return None,
    })
}

/// Linux takes the local port of an outgoing connection from here up, unless it is told otherwise.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// The far end of a TCP connection whose ports say that this side opened it, from a name like `TCP:[near->far]`.
fn server_in(descriptor: &str) -> Option<&str> {
    let (near, far) = descriptor.strip_prefix("TCP")?.strip_suffix(']')?.split_once("->")?;
    let port = |endpoint: &str| endpoint.rsplit_once(':')?.1.parse::<u16>().ok();
    (port(near)? >= FIRST_EPHEMERAL_PORT && port(far)? < FIRST_EPHEMERAL_PORT).then_some(far)
}

/// An outgoing connection.
struct Connection {
    peer: String,
    /// When the first and the last write since the last reply began.
    asked: Option<(u64, u64)>,
}

#[derive(Default)]
struct Ledger {
    /// By process and descriptor. `None` for one that is known to be something else.
    open: Tally<(ProcessId, u32), Option<Connection>>,
    peers: Tally<String, Replies>,
}

impl Ledger {
    fn follow(&mut self, query: &Query, row: &Syscall, step: Step) {
        let key = (query.catalog[row.thread].process, row.arguments[0] as u32);
        let connection = |peer: &str| Connection { peer: peer.into(), asked: None };
        let has_data = row.result.is_some_and(|result| result > 0);
        match step {
            Step::Connect => drop(self.open.insert(key, row.invocation().subject().as_deref().map(connection))),
            Step::Send if has_data && query.window.contains(row.start) => {
                let opened_earlier = || row.invocation().subject().as_deref().and_then(server_in).map(connection);
                if let Some(Connection { asked, .. }) = self.open.entry(key).or_insert_with(opened_earlier)
                    && query.select(row.thread, row.stack, Some(row.number)).is_some()
                {
                    *asked = Some((asked.map_or(row.start, |(first, _)| first.min(row.start)), row.start));
                }
            }
            Step::Receive if has_data => {
                if let Some(Some(Connection { peer, asked })) = self.open.get_mut(&key)
                    && let Some((first, _)) = asked.take()
                {
                    let (replies, time) =
                        (self.peers.entry(peer.clone()).or_default(), row.end().saturating_sub(first));
                    replies.answered += 1;
                    add(&mut replies.time, time);
                    replies.longest = replies.longest.max(time);
                }
            }
            Step::Close => self.close(key, row.start),
            Step::Send | Step::Receive => {}
        }
    }

    /// A connection on which writing went on for most of the time is a stream, such as a log, and awaits no reply.
    fn close(&mut self, key: (ProcessId, u32), time: u64) {
        if let Some(Some(Connection { peer, asked: Some((first, last)) })) = self.open.remove(&key)
            && last - first < time.saturating_sub(last)
        {
            let replies = self.peers.entry(peer).or_default();
            replies.unanswered += 1;
            add(&mut replies.unanswered_time, time - first);
        }
    }
}

/// The peers to which the kept threads sent requests, those that took longest in all first.
pub fn replies(query: &Query) -> Result<Vec<Replies>> {
    let (mut ledger, mut steps) = (Ledger::default(), Tally::default());
    query.tallies.scan_whole(|row: &Syscall| {
        let step = *steps.entry(row.number).or_insert_with(|| step_of(row.number));
        if let Some(step) = step.filter(|_| !row.is_total() && row.start < query.window.end) {
            ledger.follow(query, row, step);
        }
    })?;
    for key in Vec::from_iter(ledger.open.keys().copied()) {
        let process = &query.catalog[key.0];
        ledger.close(key, process.end.unwrap_or(query.catalog[process.run].duration).min(query.window.end));
    }
    let mut peers = Vec::from_iter(ledger.peers.into_iter().map(|(peer, replies)| Replies { peer, ..replies }));
    peers.sort_by_key(|replies| (Reverse(replies.total()), replies.peer.clone()));
    Ok(peers)
}

#[test]
fn only_a_connection_from_a_passing_port_to_a_fixed_one_is_outgoing() {
    assert_eq!(server_in("TCP:[10.0.0.1:40000->10.0.0.2:5432]"), Some("10.0.0.2:5432"));
    assert_eq!(server_in("TCP:[10.0.0.1:80->10.0.0.2:40000]"), None);
    assert_eq!(server_in("UDP:[10.0.0.1:40000->10.0.0.2:514]"), None);
}
