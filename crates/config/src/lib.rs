//! The native file and four dialects, each lowered to one pipeline.
