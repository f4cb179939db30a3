//! Table names, types, schemas, rows, records, batches and progress.
