use super::plain::plain_prefix;

/// Appends UTF-8 text as a JSON string, quotes included, escaping only what JSON requires.
#[inline]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    write_escaped(text, out, write_escape);
}

#[inline]
fn write_escaped(text: &[u8], out: &mut Vec<u8>, escape: impl Fn(u8, &mut Vec<u8>)) {
    out.push(b'"');
    match plain_prefix(text) {
        plain if plain == text.len() => out.extend_from_slice(text),
        plain => write_with_escapes(text, plain, out, escape),
    }
    out.push(b'"');
}

/// It is apart so that a text without any, as most are, saves no registers for it.
#[inline(never)]
fn write_with_escapes(
    mut rest: &[u8],
    mut plain: usize,
    out: &mut Vec<u8>,
    escape: impl Fn(u8, &mut Vec<u8>),
) {
    while let Some((head, [special, tail @ ..])) = rest.split_at_checked(plain) {
        out.extend_from_slice(head);
        escape(*special, out);
        (rest, plain) = (tail, plain_prefix(tail));
    }
    out.extend_from_slice(rest);
}

/// As [`write_string`], also escaping `<`, `>`, `&`, U+2028 and U+2029, as Go does.
#[inline]
pub fn write_go_string(text: &[u8], out: &mut Vec<u8>) {
    let suspect = |byte: &u8| matches!(byte, b'<' | b'>' | b'&' | 0xe2);
    // Without an early exit, the compiler tests many bytes at once.
    if !text.iter().fold(false, |found, byte| found | suspect(byte)) {
        return write_string(text, out);
    }
    out.push(b'"');
    let mut rest = text;
    while let [byte, tail @ ..] = rest {
        rest = tail;
        match (byte, tail) {
            (0xe2, [0x80, last @ (0xa8 | 0xa9), tail @ ..]) => {
                out.extend_from_slice(if *last == 0xa8 { br"\u2028" } else { br"\u2029" });
                rest = tail;
            }
            (0..0x20 | b'"' | b'\\' | b'<' | b'>' | b'&', _) => write_escape(*byte, out),
            _ => out.push(*byte),
        }
    }
    out.push(b'"');
}

/// As [`write_string`], with `\b`, `\f` and upper-case hexadecimal, as Java's Jackson does.
#[inline]
pub fn write_jackson_string(text: &[u8], out: &mut Vec<u8>) {
    write_escaped(text, out, |byte, out| match byte {
        0x08 => out.extend_from_slice(br"\b"),
        0x0c => out.extend_from_slice(br"\f"),
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => write_escape(byte, out),
        _ => {
            write_escape(byte, out);
            out.last_mut().into_iter().for_each(u8::make_ascii_uppercase);
        }
    });
}

fn write_escape(byte: u8, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => {
            out.extend_from_slice(b"\\u00");
            out.extend_from_slice(&[HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
        }
    }
}

/// Whether `text` is a JSON number, which `NaN`, `007` and `1.` are not.
#[inline]
pub fn is_number(text: &[u8]) -> bool {
    matches!(text, [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit))
        || number_prefix(text) == Some(text.len())
}

/// The number of digits that `text` starts with. Eight are tested at once, for times' sake.
#[inline]
fn digit_prefix(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = text.as_chunks();
    for (index, word) in words.iter().enumerate() {
        // A digit becomes 0 to 9. A carry only spoils the bytes after one that is no digit.
        let word = u64::from_le_bytes(*word) ^ (ONES * 0x30);
        if let others @ 1.. = (word | word.wrapping_add(ONES * 0x76)) & (ONES << 7) {
            return index * 8 + others.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The length of the JSON number that `text` starts with.
#[inline]
pub(super) fn number_prefix(text: &[u8]) -> Option<usize> {
    if let [b'1'..=b'9', ..] = text
        && let whole = digit_prefix(text)
        && !matches!(text.get(whole), Some(b'.' | b'e' | b'E'))
    {
        return Some(whole);
    }
    any_number_prefix(text)
}

fn any_number_prefix(text: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        let count = digit_prefix(text.get(from..)?);
        (count > 0).then_some(from + count)
    };
    let start = usize::from(text.first() == Some(&b'-'));
    let mut end = if text.get(start) == Some(&b'0') { start + 1 } else { digits(start)? };
    if text.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if matches!(text.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_end_at_any_other_byte_in_any_place() {
        for (place, byte) in (0..19).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut text = *b"9081726354909090909";
            text[place] = byte;
            assert_eq!(digit_prefix(&text), if byte.is_ascii_digit() { 19 } else { place });
        }
    }
}
