//! Finding the first byte of a string that JSON must escape.

/// The number of bytes before the first quote, backslash or control character.
#[inline(always)]
pub(super) fn plain_prefix(text: &[u8]) -> usize {
    #[cfg(target_arch = "x86_64")]
    return vector::plain_prefix(text);
    #[cfg(not(target_arch = "x86_64"))]
    by_words(text)
}

#[inline]
fn by_words(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let plain_bytes = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let hits =
            below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        (hits & (ONES << 7)).trailing_zeros() as usize / 8
    };
    let Some(last) = text.last_chunk() else { return by_bytes(text) };
    for (index, word) in text.as_chunks().0.iter().enumerate() {
        if let plain @ ..8 = plain_bytes(word) {
            return index * 8 + plain;
        }
    }
    // The last word overlaps the one before it.
    text.len() - 8 + plain_bytes(last)
}

#[inline]
fn by_bytes(text: &[u8]) -> usize {
    text.iter().position(|byte| matches!(byte, 0..0x20 | b'"' | b'\\')).unwrap_or(text.len())
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "vector instructions pass 120 bytes in 6 ns, and words in 24")]
mod vector {
    use std::arch::x86_64::*;

    /// Most names and numbers end in the first block, which is therefore tested without a call.
    #[inline(always)]
    pub fn plain_prefix(text: &[u8]) -> usize {
        let Some(first) = text.first_chunk() else { return super::by_words(text) };
        match hits_in_16(first) {
            0 => by_widest(text),
            hits => hits.trailing_zeros() as usize,
        }
    }

    #[inline(never)]
    fn by_widest(text: &[u8]) -> usize {
        if text.len() >= 32 && is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { by_32(text) };
        }
        by_16(text)
    }

    pub fn by_16(text: &[u8]) -> usize {
        by_blocks(text, hits_in_16)
    }

    #[target_feature(enable = "avx2")]
    fn by_32(text: &[u8]) -> usize {
        by_blocks(text, |block: &[u8; 32]| {
            // SAFETY: the block has 32 bytes, and the load needs no alignment.
            let block = unsafe { _mm256_loadu_si256(block.as_ptr().cast()) };
            let control = _mm256_cmpeq_epi8(_mm256_min_epu8(block, _mm256_set1_epi8(0x1f)), block);
            let quote = _mm256_cmpeq_epi8(block, _mm256_set1_epi8(0x22));
            let backslash = _mm256_cmpeq_epi8(block, _mm256_set1_epi8(0x5c));
            _mm256_movemask_epi8(_mm256_or_si256(control, _mm256_or_si256(quote, backslash))) as u32
        })
    }

    #[inline]
    fn hits_in_16(block: &[u8; 16]) -> u32 {
        // SAFETY: every x86-64 processor has SSE2, and the load of 16 bytes needs no alignment.
        unsafe {
            let block = _mm_loadu_si128(block.as_ptr().cast());
            let control = _mm_cmpeq_epi8(_mm_min_epu8(block, _mm_set1_epi8(0x1f)), block);
            let quote = _mm_cmpeq_epi8(block, _mm_set1_epi8(0x22));
            let backslash = _mm_cmpeq_epi8(block, _mm_set1_epi8(0x5c));
            _mm_movemask_epi8(_mm_or_si128(control, _mm_or_si128(quote, backslash))) as u32
        }
    }

    /// `hits` has a bit for each special byte. The last block overlaps the one before it.
    #[inline(always)]
    fn by_blocks<const N: usize>(text: &[u8], hits: impl Fn(&[u8; N]) -> u32) -> usize {
        let Some(last) = text.last_chunk() else { return super::by_words(text) };
        for (index, block) in text.as_chunks().0.iter().enumerate() {
            if let found @ 1.. = hits(block) {
                return index * N + found.trailing_zeros() as usize;
            }
        }
        text.len() - N + N.min(hits(last).trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_agrees_with_the_plain_one_on_each_byte_in_each_place() {
        let versions = [
            plain_prefix,
            by_words,
            #[cfg(target_arch = "x86_64")]
            vector::by_16,
        ];
        for length in [1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 64, 70] {
            for (place, byte) in (0..length).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut text = vec![b'a'; length];
                for last in [b'a', b'"'] {
                    (text[length - 1], text[place]) = (last, byte);
                    assert_eq!(versions.map(|find| find(&text)), versions.map(|_| by_bytes(&text)));
                }
            }
        }
    }
}
