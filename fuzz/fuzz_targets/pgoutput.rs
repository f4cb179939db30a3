//! PostgreSQL's replication stream, and the text of its values.
#![no_main]

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    rowyard_postgres::decode_pgoutput(stream);
});
