#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    wallprof::fuzzing::accepts("hotspot", data);
});
