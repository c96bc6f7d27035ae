//! Where each version of CPython keeps what a chain is made from. The numbers are from its headers, for 64 bits.

macro_rules! layout {
    ($($member:ident),* $(,)?) => {
        /// `struct python_layout` of `capture/python.h`, which explains the members. Their order is the same.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Layout { $(pub $member: u64),* }

        impl Layout {
            pub const WORDS: usize = [$(stringify!($member)),*].len();

            pub fn to_words(self) -> [u64; Self::WORDS] {
                [$(self.$member),*]
            }

            pub fn from_words([$($member),*]: [u64; Self::WORDS]) -> Self {
                Self { $($member),* }
            }
        }
    };
}

layout! {
    version, is_free_threaded, runtime, runtime_size,
    code_type, find_own_thread, is_finalizing, get_allocator, set_allocator,
    first_interpreter, next_interpreter, first_thread, gil_holder,
    thread_size, next_thread, thread_id, thread_frame, thread_status, thread_base_frame, cframe_size,
    frame_size, frame_caller, frame_code, frame_position, frame_entry, frame_copy,
    code_size, code_name, code_file, code_lines, code_first_line, code_serial, code_instructions, code_copies,
    object_type, object_length, bytes_data, text_state, text_state_shift, ascii_data, wide_data,
}

/// No member that is read lies further inside its object.
const LONGEST_OBJECT: u64 = 256;

/// From 3.13 on, `_PyRuntime` begins with this and a table of offsets.
const COOKIE: &[u8] = b"xdebugpy";

impl Layout {
    /// Enough of `_PyRuntime` to hold its table.
    pub const TABLE_BYTES: u64 = 1024;

    /// The offsets for Python 3.`version`, if that is known. `runtime` is the start of its `_PyRuntime`.
    pub fn of_version(version: u64, runtime: &[u8]) -> Option<Self> {
        let layout = match version {
            9..=12 => Self::fixed(version),
            _ => Self::published(version, runtime)?,
        };
        layout.with_sizes()
    }

    /// The layout in a process that has the file at `bias` from its own addresses.
    pub fn moved_by(mut self, bias: u64) -> Self {
        let Self { runtime, code_type, find_own_thread, is_finalizing, get_allocator, set_allocator, .. } = &mut self;
        for address in [runtime, code_type, find_own_thread, is_finalizing, get_allocator, set_allocator] {
            *address = address.wrapping_add(bias);
        }
        self
    }

    fn fixed(version: u64) -> Self {
        let objects = Self {
            version,
            next_thread: 8,
            object_type: 8,
            object_length: 16,
            bytes_data: 32,
            text_state: 32,
            text_state_shift: 2,
            ascii_data: 48,
            wide_data: 72,
            ..Self::default()
        };
        let with_light_frames = Self {
            first_interpreter: 40,
            thread_frame: 56,
            frame_position: 56,
            code_file: 112,
            code_name: 128,
            code_lines: 136,
            ..objects
        };
        match version {
            ..=10 => Self {
                first_interpreter: 32,
                first_thread: 8,
                gil_holder: 568,
                thread_frame: 24,
                thread_id: 176,
                frame_caller: 24,
                frame_code: 32,
                frame_position: if version == 9 { 104 } else { 96 },
                code_first_line: 40,
                code_file: 104,
                code_name: 112,
                code_lines: 120,
                ..objects
            },
            11 => Self {
                first_thread: 16,
                gil_holder: 576,
                thread_id: 152,
                cframe_size: 16,
                frame_code: 32,
                frame_caller: 48,
                frame_entry: 68,
                code_first_line: 72,
                code_instructions: 184,
                ..with_light_frames
            },
            _ => Self {
                first_thread: 72,
                thread_status: 24,
                thread_id: 136,
                cframe_size: 8,
                frame_caller: 8,
                frame_entry: 70,
                code_first_line: 68,
                code_serial: 92,
                code_instructions: 192,
                ascii_data: 40,
                wide_data: 56,
                ..with_light_frames
            },
        }
    }

    /// Reads `_Py_DebugOffsets`. The order of its words changes with each minor version.
    fn published(version: u64, runtime: &[u8]) -> Option<Self> {
        let words = runtime.get(..Self::TABLE_BYTES as usize).filter(|table| table.starts_with(COOKIE))?.as_chunks().0;
        let column = usize::try_from(version.checked_sub(13)?).ok().filter(|&column| column < 3)?;
        // Each list has the word's place in 3.13, 3.14 and 3.15, or zero where there is none.
        let word = |places: [usize; 3]| if places[column] == 0 { 0 } else { u64::from_le_bytes(words[places[column]]) };
        let is_free_threaded = word([2, 2, 2]) != 0;
        let (code_file, ascii_data) = (word([35, 40, 48]), word([70, 80, 92]));
        Some(Self {
            version,
            is_free_threaded: is_free_threaded.into(),
            first_interpreter: word([5, 5, 5]),
            next_interpreter: word([8, 8, 8]),
            first_thread: word([9, 9, 9]),
            next_thread: word([21, 24, 24]),
            thread_frame: word([23, 26, 26]),
            thread_base_frame: word([0, 0, 27]),
            thread_id: word([24, 27, 30]),
            thread_status: word([27, 30, 33]),
            frame_caller: word([29, 32, 40]),
            frame_code: word([30, 33, 41]),
            frame_position: word([31, 34, 42]),
            frame_entry: word([33, 36, 44]),
            frame_copy: word([0, 38, 46]),
            code_file,
            code_name: word([37, 42, 50]),
            code_lines: word([38, 43, 51]),
            code_first_line: word([39, 44, 52]),
            // `co_version` is not in the table. Two pointers lie between it and the file's name.
            code_serial: code_file.checked_sub(20)?,
            code_instructions: word([43, 48, 56]),
            code_copies: word([0, 49, 57]),
            object_type: word([45, 51, 59]),
            bytes_data: word([66, 76, 88]),
            text_state: word([68, 78, 90]),
            // There the first field of the state takes a whole byte.
            text_state_shift: if is_free_threaded && version >= 14 { 8 } else { 2 },
            object_length: word([69, 79, 91]),
            ascii_data,
            wide_data: ascii_data.checked_add(16)?,
            ..Self::default()
        })
    }

    /// Works out how much of each object must be read. `None` if the offsets make no sense.
    fn with_sizes(self) -> Option<Self> {
        let size = |words: &[u64], halves: &[u64], bytes: &[u64]| {
            let ends = [(words, 8), (halves, 4), (bytes, 1)].into_iter();
            let ends = ends.flat_map(|(offsets, width)| offsets.iter().map(move |offset| offset.saturating_add(width)));
            ends.max().filter(|&end| end <= LONGEST_OBJECT)
        };
        size(&[self.object_length, self.bytes_data, self.wide_data], &[self.text_state], &[])?;
        let in_thread = [self.next_thread, self.thread_id, self.thread_frame, self.thread_base_frame];
        let in_frame = [self.frame_caller, self.frame_code, self.frame_position];
        let in_code =
            [self.object_type, self.object_length, self.code_name, self.code_file, self.code_lines, self.code_copies];
        Some(Self {
            thread_size: size(&in_thread, &[self.thread_status], &[])?,
            frame_size: size(&in_frame, &[self.frame_copy], &[self.frame_entry])?,
            code_size: size(&in_code, &[self.code_first_line, self.code_serial], &[])?,
            ..self
        })
    }
}
