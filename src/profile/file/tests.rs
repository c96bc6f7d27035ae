//! Property tests of the file.
