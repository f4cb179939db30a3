//! What the SQL sinks share: batching by key, table evolution and stored progress.
