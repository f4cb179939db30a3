//! The source, sink and state contracts, and the run loop.
