//! Fuzzes the row decoder.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    plimsoll_mysql::fuzz_rows(input);
});
