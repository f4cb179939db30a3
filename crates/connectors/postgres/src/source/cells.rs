//! PostgreSQL's text of a value as a cell's.

use rowyard_model::{Cell, Cells, DataType, write_double, write_float};

/// Appends a value that the server printed, in the log or in a snapshot, as its type's cell.
#[inline]
pub fn push_cell(data_type: &DataType, value: Cell<'_>, cells: &mut Cells) {
    let Cell::Value(text) = value else { return cells.push(value) };
    match data_type {
        DataType::Bool => cells.push(Cell::Value(if text == b"t" { b"true" } else { b"false" })),
        DataType::Blob => cells.push_with(|out| write_bytes(text, out)),
        DataType::Float | DataType::Double if text.contains(&b'e') => {
            let written = std::str::from_utf8(text).unwrap_or_default();
            cells.push_with(|out| match (data_type, written.parse(), written.parse()) {
                (DataType::Float, Ok(float), _) => write_float(float, out),
                (_, _, Ok(double)) => write_double(double, out),
                _ => out.extend_from_slice(text),
            });
        }
        DataType::Time { digits }
        | DataType::DateTime { digits }
        | DataType::Timestamp { digits } => {
            cells.push_with(|out| write_time(text, usize::from(*digits), out));
        }
        _ => cells.push(value),
    }
}

/// The cell of one value that the server printed.
pub fn cell_of(data_type: &DataType, text: &[u8]) -> Option<Vec<u8>> {
    let mut cells = Cells::default();
    push_cell(data_type, Cell::Value(text), &mut cells);
    match cells.image(cells.image_since(0)).cell(0) {
        Cell::Value(value) => Some(value.to_vec()),
        Cell::Null | Cell::Unknown => None,
    }
}

fn write_bytes(text: &[u8], out: &mut Vec<u8>) {
    let nibble = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    let (pairs, _) = text.get(2..).unwrap_or_default().as_chunks();
    out.extend(pairs.iter().map(|[high, low]| nibble(*high) << 4 | nibble(*low)));
}

/// Drops the UTC offset, and restores the fraction's zeros, which the server trims.
fn write_time(text: &[u8], digits: usize, out: &mut Vec<u8>) {
    if text.ends_with(b"infinity") {
        return out.extend_from_slice(text);
    }
    let (time, era) = text.split_at(text.len() - if text.ends_with(b" BC") { 3 } else { 0 });
    let time = time.strip_suffix(b"+00").unwrap_or(time);
    out.extend_from_slice(time);
    let present = time.iter().rev().position(|byte| *byte == b'.');
    out.extend((present.is_none() && digits > 0).then_some(b'.'));
    out.extend(std::iter::repeat_n(b'0', digits.saturating_sub(present.unwrap_or(0))));
    out.extend_from_slice(era);
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_text_becomes_the_cells() {
        let cases: [(DataType, &str, &[u8]); 7] = [
            (
                DataType::Timestamp { digits: 3 },
                "0099-01-01 00:00:00+00 BC",
                b"0099-01-01 00:00:00.000 BC",
            ),
            (
                DataType::DateTime { digits: 6 },
                "2025-03-09 02:30:00.01",
                b"2025-03-09 02:30:00.010000",
            ),
            (DataType::Timestamp { digits: 6 }, "-infinity", b"-infinity"),
            (DataType::Time { digits: 0 }, "24:00:00", b"24:00:00"),
            (DataType::Float, "1.5e-07", b"0.00000015"),
            (DataType::Blob, "\\x00aff9", b"\x00\xaf\xf9"),
            (DataType::Bool, "f", b"false"),
        ];
        for (data_type, text, expected) in cases {
            let mut cells = Cells::default();
            push_cell(&data_type, Cell::Value(text.as_bytes()), &mut cells);
            assert_eq!(cells.image(cells.image_since(0)).cell(0), Cell::Value(expected), "{text}");
        }
    }
}
