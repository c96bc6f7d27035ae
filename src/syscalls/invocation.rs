//! One recorded system call as text: its arguments, its result, and what it was about.

use super::names::{errno_message, errno_name, errno_of, is_restart, signal_name};
use super::plan::limits::{LONGEST_ITEM, LONGEST_LISTED_TEXT, MOST_LISTED_TEXTS};
use super::plan::{Moment, RESULT};
use super::signature::{Returns, Shape, Signature, Type, signature};
use super::values::{self, list, put, quoted};
use super::{data, structs};
use crate::arch::linux::{self, sets};

/// A text of this length filled its item, so it probably went on.
const FULL_LENGTH: usize = LONGEST_ITEM - 1;

/// One system call that a thread made, with what was copied for it.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub number: u32,
    pub arguments: &'a [u64; 6],
    /// In the form of [`data`].
    pub data: &'a [u8],
    /// `None` if it has not returned.
    pub result: Option<i64>,
}

impl Invocation<'_> {
    fn item(&self, index: usize, at: Moment) -> Option<&[u8]> {
        data::items(self.data).find(|item| usize::from(item.argument) == index && item.at == at).map(|item| item.bytes)
    }

    /// Calls `visit` with the name and the text of each argument that has a meaning. `scratch` is overwritten.
    pub fn for_each_argument(&self, scratch: &mut String, mut visit: impl FnMut(&'static str, &str)) {
        let Some(signature) = signature(self.number) else {
            for (name, &value) in ["arg1", "arg2", "arg3", "arg4", "arg5", "arg6"].into_iter().zip(self.arguments) {
                scratch.clear();
                values::hex(value, scratch);
                visit(name, scratch);
            }
            return;
        };
        for (index, &(name, kind)) in signature.arguments.iter().enumerate() {
            let kind = self.in_context(signature, index).unwrap_or(kind);
            if !matches!(kind, Type::Unused) {
                scratch.clear();
                self.write_argument(signature, index, kind, scratch);
                visit(name, scratch);
            }
        }
    }

    /// The type of an argument whose meaning depends on another.
    fn in_context(&self, signature: &Signature, index: usize) -> Option<Type> {
        const CREATES: i32 = linux::O_CREAT | linux::O_TMPFILE_BIT;
        let int = |index: usize| self.arguments[index] as i32;
        let unused_if = |is_unused: bool| is_unused.then_some(Type::Unused);
        match (signature.name, index) {
            ("open" | "mq_open", 2) | ("openat", 3) => unused_if(int(index - 1) & CREATES == 0),
            ("mremap", 4) => unused_if(int(3) & linux::MREMAP_FIXED == 0),
            ("socket", 2) => (!matches!(int(0), linux::AF_INET | linux::AF_INET6)).then_some(Type::Int),
            ("fcntl" | "fcntl64", 2) => match int(1) {
                linux::F_GETFD | linux::F_GETFL | linux::F_GETOWN | linux::F_GETPIPE_SZ => Some(Type::Unused),
                linux::F_DUPFD | linux::F_DUPFD_CLOEXEC | linux::F_SETOWN | linux::F_SETPIPE_SZ => Some(Type::Int),
                linux::F_SETFD => Some(Type::Named(&sets::FD)),
                linux::F_SETFL => Some(Type::Named(signature.layouts.abi.open_flags)),
                _ => None,
            },
            // The low bits are the operation, without `FUTEX_PRIVATE_FLAG` and `FUTEX_CLOCK_REALTIME`.
            ("futex" | "futex_time64", 2..) => match (int(1) & 0x7f, index) {
                (linux::FUTEX_WAKE, 3..) | (linux::FUTEX_WAIT, 4..) | (linux::FUTEX_WAKE_BITSET, 3) => {
                    Some(Type::Unused)
                }
                (linux::FUTEX_WAIT_BITSET | linux::FUTEX_WAKE_BITSET, 4) | (linux::FUTEX_REQUEUE, 5) => {
                    Some(Type::Unused)
                }
                (linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2, _) => unused_if(index != 3),
                (linux::FUTEX_UNLOCK_PI | linux::FUTEX_TRYLOCK_PI, _) => Some(Type::Unused),
                (linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE | linux::FUTEX_WAKE_OP, 3) => Some(Type::Uint),
                (linux::FUTEX_CMP_REQUEUE_PI, 3) => Some(Type::Uint),
                _ => None,
            },
            // An option's value is shown only if it has the length of an `int`.
            ("setsockopt", 3) => (int(4) != 4).then_some(Type::Pointer),
            ("getsockopt", 3) => (self.length_after(3) != Some(4)).then_some(Type::Pointer),
            _ => None,
        }
    }

    /// The length that the kernel wrote to the argument after this one.
    fn length_after(&self, index: usize) -> Option<usize> {
        self.item(index + 1, Moment::Return).map(|bytes| structs::field(bytes, 0, 4) as usize)
    }

    fn write_argument(&self, signature: &Signature, index: usize, kind: Type, out: &mut String) {
        let value = self.arguments[index];
        let item = || self.item(index, if matches!(kind, Type::Out(_)) { Moment::Return } else { Moment::Entry });
        match kind {
            Type::Unused => {}
            Type::Int => put!(out, "{}", value as i32),
            Type::Long if signature.layouts.abi.word == 4 => put!(out, "{}", value as i32),
            Type::Long => put!(out, "{}", value as i64),
            Type::Uint => put!(out, "{}", value as u32),
            Type::Size => put!(out, "{value}"),
            Type::Hex => values::hex(value, out),
            Type::Bits => values::hex(u64::from(value as u32), out),
            Type::Pointer => values::pointer(value, out),
            Type::Mode => values::mode(value, out),
            Type::Folder if value as i32 == linux::AT_FDCWD => out.push_str("AT_FDCWD"),
            Type::Descriptor | Type::Folder => values::descriptor(value as i32, item(), out),
            Type::Signal => out.push_str(&signal_name(value as u32)),
            Type::CloneFlags => values::clone_flags(value, out),
            Type::Named(constants) => constants.write(value, out),
            Type::SocketOption => match self.arguments[1] as i32 {
                linux::SOL_SOCKET => sets::SO.write(value, out),
                linux::SOL_TCP => sets::TCP.write(value, out),
                linux::SOL_IP => sets::IP.write(value, out),
                linux::SOL_IPV6 => sets::IPV6.write(value, out),
                _ => put!(out, "{}", value as i32),
            },
            Type::Path | Type::Text | Type::TextList | Type::In(_) | Type::Out(_) | Type::Counted(..) => {
                if item().and_then(|bytes| self.write_memory(signature, index, kind, bytes, out)).is_none() {
                    values::pointer(value, out);
                }
            }
        }
    }

    /// The copies of the buffers that this argument leads to, if it is a list of `iovec`s or a `msghdr`.
    fn buffers(&self, index: usize, kind: Type) -> Option<structs::Buffers<'_>> {
        let (at, _) = kind.buffers()?;
        let filled = if at == Moment::Return { self.result? as u64 } else { u64::MAX };
        Some(structs::Buffers { item: self.item(index | usize::from(data::BUFFERS), at)?, filled })
    }

    /// Writes what argument `index` pointed to, from its copy in `bytes`. Writes nothing if it gives `None`.
    fn write_memory(
        &self,
        signature: &Signature,
        index: usize,
        kind: Type,
        bytes: &[u8],
        out: &mut String,
    ) -> Option<()> {
        let (shape, count) = match kind {
            Type::Counted(shape, by) => (shape, Some(self.arguments[usize::from(by)] as u32 as usize)),
            Type::Out(shape @ (Shape::Data | Shape::EpollEvents)) => (shape, Some(self.result? as usize)),
            Type::Out(Shape::Address) => (Shape::Address, Some(self.length_after(index).filter(|&length| length > 0)?)),
            Type::In(shape) | Type::Out(shape) => (shape, None),
            _ => (Shape::Text, None),
        };
        let size = shape.size(signature.layouts);
        if let Some(buffers) = self.buffers(index, kind) {
            match count {
                Some(count) => buffers.write(count as u64, out),
                None => structs::message(bytes.get(..size)?, signature.layouts.abi.word, Some(buffers), out),
            }
            return Some(());
        }
        match (shape, count) {
            _ if matches!(kind, Type::TextList) => {
                let texts = bytes.split_inclusive(|&byte| byte == 0);
                let is_partial = bytes.len() >= FULL_LENGTH || texts.clone().count() == MOST_LISTED_TEXTS;
                list(texts, is_partial, out, |text, out| match text.strip_suffix(b"\0") {
                    Some(text) => quoted(text, text.len() == LONGEST_LISTED_TEXT - 1, out),
                    None => quoted(text, true, out),
                });
            }
            (Shape::Text, _) => quoted(bytes.strip_suffix(b"\0").unwrap_or(bytes), bytes.len() >= FULL_LENGTH, out),
            (Shape::Data, Some(count)) => quoted(bytes, count > bytes.len(), out),
            (Shape::Address, Some(count)) => {
                structs::address(&bytes[..count.min(bytes.len())], count > bytes.len(), out)
            }
            (Shape::DescriptorSet, _) => {
                structs::descriptor_set(structs::field(bytes, 0, 8), u64::from(self.arguments[0] as u32), out)
            }
            (_, Some(count)) => list(bytes.chunks_exact(size), count > bytes.len() / size, out, |element, out| {
                structs::write(shape, element, signature.layouts, out)
            }),
            (_, None) => structs::write(shape, bytes.get(..size)?, signature.layouts, out),
        }
        Some(())
    }

    /// Writes the result as strace does, with the name and the meaning of an error.
    pub fn write_result(&self, out: &mut String) {
        let Some(result) = self.result else { return out.push('?') };
        if let Some(errno) = errno_of(result) {
            let value = if is_restart(errno) { "?" } else { "-1" };
            return put!(out, "{value} {} ({})", errno_name(errno), errno_message(errno));
        }
        let Some(signature) = signature(self.number) else { return put!(out, "{result}") };
        match signature.result {
            Returns::Pointer if signature.layouts.abi.word == 4 => values::hex(u64::from(result as u32), out),
            Returns::Pointer => values::hex(result as u64, out),
            Returns::Descriptor => values::descriptor(result as i32, self.item(RESULT.into(), Moment::Return), out),
            Returns::Mode => values::mode(result as u64, out),
            Returns::Ready if result == 0 => out.push_str("0 (Timeout)"),
            Returns::Ready | Returns::Number => put!(out, "{result}"),
        }
        match (signature.name, self.arguments[1] as i32) {
            ("poll" | "ppoll" | "ppoll_time64", count) if result > 0 => {
                let Some(answers) = self.item(0, Moment::Return) else { return };
                out.push_str(" (");
                structs::poll_answers(answers, count as usize > answers.len() / 8, out);
            }
            ("fcntl" | "fcntl64", command @ (linux::F_GETFL | linux::F_GETFD)) if result > 0 => {
                out.push_str(" (");
                let flags = if command == linux::F_GETFL { signature.layouts.abi.open_flags } else { &sets::FD };
                flags.write(result as u64, out);
            }
            _ => return,
        }
        out.push(')');
    }

    /// The path or address that the system call names, or else the file behind its first descriptor. It is escaped.
    pub fn subject(&self) -> Option<String> {
        let arguments = &signature(self.number)?.arguments;
        let first = |is_wanted: fn(&Type) -> bool| {
            let wanted = arguments.iter().enumerate().filter(|(_, argument)| is_wanted(&argument.1));
            wanted.filter_map(|(index, _)| self.item(index, Moment::Entry)).find(|bytes| !bytes.is_empty())
        };
        let mut subject = String::new();
        let address = first(|kind| matches!(kind, Type::Counted(Shape::Address, _)));
        if address.and_then(|address| structs::write_endpoint(address, false, false, &mut subject)).is_none() {
            let path = first(|kind| matches!(kind, Type::Path));
            values::escaped(
                path.or_else(|| first(|kind| matches!(kind, Type::Descriptor | Type::Folder)))?,
                &mut subject,
            );
        }
        Some(subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::syscalls::COMPAT;
    use crate::syscalls::{numbers, plan};
    use proptest::prelude::*;

    /// `items` go to the plan's reads in order.
    fn shown(number: u32, arguments: [u64; 6], items: &[&[u8]], result: Option<i64>) -> String {
        let mut data = Vec::new();
        plan(number, 32).reads.iter().zip(items).for_each(|(read, bytes)| data::push(&mut data, read, bytes));
        let (call, mut text) = (Invocation { number, arguments: &arguments, data: &data, result }, String::new());
        call.for_each_argument(&mut String::new(), |name, value| put!(&mut text, "{name}: {value}, "));
        call.write_result(&mut text);
        text + " " + &call.subject().unwrap_or_default()
    }

    #[test]
    fn a_timespec_has_the_width_of_its_call() {
        let expected = "clock: CLOCK_MONOTONIC, flags: 0, time: {tv_sec=2, tv_nsec=5}, remaining: NULL, 0 ";
        let (narrow, wide) = ([2u32, 5].map(u32::to_le_bytes).concat(), [2u64, 5].map(u64::to_le_bytes).concat());
        for (number, bytes) in [(230, &wide), (COMPAT.id(267), &narrow), (COMPAT.id(407), &wide)] {
            assert_eq!(shown(number, [1, 0, 8, 0, 0, 0], &[bytes], Some(0)), expected);
        }
    }

    #[test]
    fn a_refused_connection_names_its_address() {
        assert_eq!(
            shown(42, [3, 8, 16, 0, 0, 0], &[b"TCP:[7]", &[2, 0, 0, 80, 127, 0, 0, 1]], Some(-111)),
            "fd: 3<TCP:[7]>, addr: {AF_INET, 127.0.0.1:80}, addrlen: 16, -1 ECONNREFUSED (Connection refused) 127.0.0.1:80"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_printable_text(
            arguments in prop::array::uniform6(prop_oneof![0..16u64, any::<u64>()]),
            items in prop::collection::vec(prop::collection::vec(prop_oneof![0..3u8, any::<u8>()], 0..70), 6),
            result in prop::option::of(prop_oneof![-600..9i64, any::<i64>()]),
        ) {
            let items: Vec<_> = items.iter().map(Vec::as_slice).collect();
            for number in numbers().chain([9999]) {
                prop_assert!(!shown(number, arguments, &items, result).contains(char::is_control));
            }
        }
    }
}
