//! Formats that people may try and wallprof does not read, so that a refusal can say what the file is.

/// How a file starts, and what to say of it.
const KNOWN: &[(&[u8], &str)] = &[
    (b"\x7fELF", "a program, not a profile; to name the functions of a gmon.out, give it as --exe"),
    (b"\x28\xb5\x2f\xfd", "packed with zstd; unpack it with `zstd -d`"),
    (b"\xfd7zXZ", "packed with xz; unpack it with `xz -d`"),
    (b"BZh", "packed with bzip2; unpack it with `bzip2 -d`"),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\x1f\x8b", "packed with gzip twice; unpack it once with `gunzip`"),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", "an old gperftools profile; convert it with `pprof -proto`"),
    (b"heap profile:", "an old pprof heap profile; convert it with `pprof -proto`"),
    (b"--- ", "an old pprof text profile or a patch; convert a profile with `pprof -proto`"),
    (b"FLR\0", "a Java Flight Recorder file; convert it to folded stacks or pprof"),
    (b"{", "JSON, which wallprof does not read; give the file that it was made from"),
    (b"<", "XML, SVG or HTML, which wallprof does not read; give the file that it was made from"),
];

/// What a file is and what to do with it, as the end of a sentence that starts "it is".
pub fn describe(head: &[u8]) -> Option<&'static str> {
    let word = |at: usize, width: usize| {
        head.get(at..at + width).map(|bytes| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    // Two addresses, then the size of a histogram with a bin for every 2 to 16 bytes between them.
    let is_old_gmon = |width: usize| {
        let code = word(width, width)?.checked_sub(word(0, width)?)?;
        let bins = word(2 * width, 4)?.checked_sub(3 * width as u64)?;
        Some(bins > 16 && [1, 2, 4, 8].iter().any(|scale| (code / scale).abs_diff(bins) <= 8))
    };
    if let Some((_, what)) = KNOWN.iter().find(|(start, _)| head.starts_with(start)) {
        Some(what)
    } else if head.get(2..4) == Some(b"\x03\xee") {
        Some("a binary log of pmcstat; convert it with `pmcstat -R LOG -G OUT`")
    } else if [8, 4].into_iter().any(|width| is_old_gmon(width) == Some(true)) {
        Some("a gmon.out in the old 4.3BSD format; convert it with `gprof -s`")
    } else if head.windows(10).any(|window| window == b"# Overhead") {
        Some("the text of `perf report`; give perf.data, or the text of `perf script`")
    } else {
        None
    }
}
