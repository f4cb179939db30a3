//! Message formats, in and out.
