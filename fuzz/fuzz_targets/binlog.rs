//! MySQL's binary log: framing, table maps, row images, binary JSON and compressed transactions.
#![no_main]

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    rowyard_mysql::decode_binlog(log);
});
