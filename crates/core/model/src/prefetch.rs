//! Asking for memory before it is needed.
//!
//! With thousands of tables, what a row needs of its own table is seldom in the processor's cache.
//! Asked for one at a time, each piece is a wait. So a stage asks for the pieces of the next few
//! tables together, with one pass for each pointer on the way to them. None of this can change a
//! result.

/// How many tables a stage looks ahead. Many more would be evicted before their turn.
pub const TABLES_AHEAD: usize = 32;

const CACHE_LINE: usize = 64;
/// The processor itself follows a read that goes on for longer.
const MOST_BYTES: usize = 8 * CACHE_LINE;

/// Has `value` brought into the cache, without waiting for it.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, bytes) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    let Some(last) = bytes.min(MOST_BYTES).checked_sub(1) else { return };
    for offset in (0..last).step_by(CACHE_LINE) {
        fetch_line(start.wrapping_add(offset));
    }
    fetch_line(start.wrapping_add(last));
}

/// The same for the reference counts of a value in an `Arc` or `Rc`, which lie just before it.
#[inline(always)]
pub fn prefetch_counts<T>(value: &T) {
    fetch_line(std::ptr::from_ref(value).cast::<u8>().wrapping_sub(2 * size_of::<usize>()));
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "two cold records cost 330 ns with it, and 490 with plain reads")]
#[inline(always)]
fn fetch_line(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is harmless.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn fetch_line(_: *const u8) {}
