use std::ops::Range;

/// What a [`Slice`] holds.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
// A whole word leaves a slice no padding, which would be copied in overlapping pieces that stall.
#[repr(usize)]
pub enum Kind {
    Null,
    Bool,
    Number,
    /// A string without escapes.
    String,
    /// A string with at least one.
    Escaped,
    Array,
    Object,
}

/// Where a checked value is. It borrows nothing, so it can be kept in a reused buffer; its
/// methods take the document that it was scanned from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Slice {
    pub kind: Kind,
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Slice {
    /// Whether it is a string.
    #[inline]
    pub fn is_string(self) -> bool {
        matches!(self.kind, Kind::String | Kind::Escaped)
    }

    /// Whether it is neither an array nor an object.
    #[inline]
    pub fn is_scalar(self) -> bool {
        !matches!(self.kind, Kind::Array | Kind::Object)
    }

    /// Its bytes in the document, with a string's quotes.
    #[inline]
    pub fn json_range(self) -> Range<usize> {
        let quote = usize::from(self.is_string());
        self.start - quote..self.end + quote
    }

    /// Its bytes in the document, without a string's quotes.
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }

    /// The bytes of [`range`](Self::range), escapes and all.
    #[inline]
    pub fn bytes(self, document: &str) -> &[u8] {
        document.as_bytes().get(self.range()).unwrap_or_default()
    }

    /// Its JSON text, with a string's quotes.
    #[inline]
    pub fn json(self, document: &str) -> &str {
        document.get(self.json_range()).unwrap_or_default()
    }
}
