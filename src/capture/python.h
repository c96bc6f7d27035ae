/* How the probes and the runtime library find CPython's frames, and the bytes in which they send them.
 *
 * src/runtimes/python/ explains the method, fills in the layout, and reads the rest. Whoever includes this file has
 * defined the integer types. */
#pragma once

/* The first word of a chain holds these. Links follow, innermost first. */
#define CHAIN_CUT 1
#define CHAIN_HOLDS_GIL 2
#define CHAIN_AWAITS_GIL 4
#define MOST_LINKS 2040

#define LONGEST_CODE_NAME 1024
#define LONGEST_CODE_FILE 4096
#define LONGEST_LINE_TABLE (20 << 10)

/* The bits of a text's state, once that is shifted. Only a compact text has its characters in the object. */
#define TEXT_WIDTH 7
#define TEXT_IS_COMPACT 8
#define TEXT_IS_ASCII 16
/* In a thread's status from 3.12 on. */
#define THREAD_IS_ATTACHED 0x10
/* A frame with this owner or a higher one marks an entry to the evaluator, from 3.12 on. */
#define OWNED_BY_EVALUATOR 3
/* From 3.14 on, these bits of a reference are tags. */
#define REFERENCE_TAGS 3

/* Unless they say otherwise, members are offsets in an object. A size is how much of the object holds them all. */
struct python_layout {
    /* The N of 3.N. */
    u64 version;
    u64 is_free_threaded;
    /* The address and size of `_PyRuntime`. The only futexes in it are those of the GIL. */
    u64 runtime, runtime_size;
    /* The addresses of `PyCode_Type`, `PyGILState_GetThisThreadState` and `Py_IsFinalizing`. */
    u64 code_type, find_own_thread, is_finalizing;
    /* The addresses of `PyMem_GetAllocator` and `PyMem_SetAllocator`. */
    u64 get_allocator, set_allocator;
    /* The runtime has a list of interpreters, and each of those a list of thread states. */
    u64 first_interpreter, next_interpreter, first_thread;
    /* Where the runtime has the state that holds the GIL. If it is zero, each state's status tells. */
    u64 gil_holder;
    u64 thread_size, next_thread, thread_id, thread_frame, thread_status;
    /* A frame that lies below all of a thread's real ones, from 3.15 on. Zero before. */
    u64 thread_base_frame;
    /* Unless it is zero, `thread_frame` leads to this many bytes, whose last word is the frame. */
    u64 cframe_size;
    /* `frame_entry` is a byte: `is_entry` in 3.11, and the frame's owner after that. */
    u64 frame_size, frame_caller, frame_code, frame_position, frame_entry;
    /* Which copy of the bytecode the frame runs, in a free-threaded build from 3.14 on. Zero in others. */
    u64 frame_copy;
    u64 code_size, code_name, code_file, code_lines, code_first_line;
    /* A number that each new code object gets, from 3.12 on. Zero before. */
    u64 code_serial;
    /* Where the bytecode begins. It is zero before 3.11, where a frame's position is no address. */
    u64 code_instructions;
    /* Points to a count, and then the address of each copy. */
    u64 code_copies;
    u64 object_type, object_length, bytes_data, text_state, text_state_shift, ascii_data, wide_data;
};

/* A script frame, or with no `code` only an entry to the evaluator. `code` is a key whose lowest bit is set. */
struct python_link {
    u64 code;
    u32 position, is_entry;
};

/* Describes the code object with this key. Its name, its file and its table of lines follow, with no padding. */
struct python_code {
    u64 key;
    u32 first_line;
    u8 version, name_width, file_width, unused;
    u16 name_bytes, file_bytes, line_bytes, unused_too;
};

#define MIX_INTO_KEY(key, word) ((key) = ((key) ^ (word)) * 0x9e3779b97f4a7c15, (key) ^= (key) >> 29)
