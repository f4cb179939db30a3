//! Files and standard streams as source and sink.
