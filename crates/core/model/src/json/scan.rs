use std::borrow::Cow;

use super::escape::number_prefix;
use super::plain::plain_prefix;
use super::{Kind, Slice};

/// The deepest nesting of arrays and objects that is read.
pub const MAX_DEPTH: usize = 128;

/// The most digits that a number may have, which is more than any database's decimal has.
pub const MAX_DIGITS: usize = 150_000;

/// Whether a number's text has more than [`MAX_DIGITS`].
#[inline]
pub fn has_too_many_digits(text: &[u8]) -> bool {
    text.len() > MAX_DIGITS && text.iter().filter(|byte| byte.is_ascii_digit()).count() > MAX_DIGITS
}

/// Text that is not JSON.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("not valid JSON: {problem} at byte {at}")]
pub struct JsonError {
    /// What was wrong.
    pub problem: &'static str,
    /// Where, counted from 0.
    pub at: usize,
}

/// A scalar, or the opening of an array or object.
#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    /// Borrowed from the input unless it had escapes.
    String(Cow<'a, str>),
    /// Call [`Scanner::element`] until it returns false.
    Array,
    /// Call [`Scanner::key`] until it returns `None`.
    Object,
}

/// Reads JSON a token at a time, checking it as it goes and copying nothing.
// Keys and values are read inline by force. A `Slice` that a call returns is stored by the word and
// loaded as a vector, which stalls the processor for longer than a short string takes to read.
#[derive(Clone, Debug)]
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The container that was just opened has no member yet, so no comma is due.
    first: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, first: false }
    }

    /// The offset of the next byte to be read.
    #[inline]
    pub fn offset(&self) -> usize {
        self.at
    }

    /// Reads the next value, or its opening.
    #[inline]
    pub fn token(&mut self) -> Result<Token<'a>, JsonError> {
        match self.peek() {
            Some(b'"') => self.string().map(|slice| Token::String(slice.text(self.text))),
            Some(b'{') => self.open(Token::Object),
            Some(b'[') => self.open(Token::Array),
            Some(b'n') => self.word("null", Token::Null),
            Some(b't') => self.word("true", Token::Bool(true)),
            Some(b'f') => self.word("false", Token::Bool(false)),
            _ => {
                let length = number_prefix(self.rest()).ok_or(self.error("expected a value"))?;
                if length > MAX_DIGITS && has_too_many_digits(&self.rest()[..length]) {
                    return Err(self.error("a number of more than 150,000 digits"));
                }
                Ok(Token::Number(self.advance(length)))
            }
        }
    }

    /// Reads the open object's next key and its colon, or its end.
    #[inline]
    pub fn key(&mut self) -> Result<Option<Cow<'a, str>>, JsonError> {
        Ok(self.key_slice()?.map(|key| key.text(self.text)))
    }

    /// As [`key`](Self::key), without undoing escapes.
    #[inline(always)]
    pub fn key_slice(&mut self) -> Result<Option<Slice>, JsonError> {
        if !self.member(b'}')? {
            return Ok(None);
        }
        if self.peek() != Some(b'"') {
            return Err(self.error("expected a key"));
        }
        let key = self.string()?;
        self.expect(b':', "expected a colon")?;
        Ok(Some(key))
    }

    /// Moves to the open array's next element, or past its end.
    #[inline]
    pub fn element(&mut self) -> Result<bool, JsonError> {
        self.member(b']')
    }

    /// Passes over the next value and returns its text.
    pub fn skip(&mut self) -> Result<&'a str, JsonError> {
        Ok(self.slice()?.json(self.text))
    }

    /// Passes over the next value and says where it is. Nothing is allocated.
    #[inline(always)]
    pub fn slice(&mut self) -> Result<Slice, JsonError> {
        if self.peek() == Some(b'"') {
            return self.string();
        }
        let start = self.at;
        if let Some((kind, length)) = bare_scalar(self.rest()) {
            self.at += length;
            return Ok(Slice { kind, start, end: self.at });
        }
        let kind = self.unquoted()?;
        Ok(Slice { kind, start, end: self.at })
    }

    /// The string, number, boolean or null that starts exactly at `at`, if it is valid.
    #[inline(always)]
    pub fn scalar_at(text: &'a str, at: usize) -> Option<Slice> {
        let mut scanner = Self::inside(text, at);
        if scanner.rest().first() == Some(&b'"') {
            return scanner.string().ok();
        }
        let (kind, length) = bare_scalar(scanner.rest())?;
        Some(Slice { kind, start: at, end: at + length })
    }

    /// Passes over the next value if its text is `known`, which must be a valid array or object.
    #[inline]
    pub fn slice_if(&mut self, known: &str) -> Option<Slice> {
        let kind = match self.peek()? {
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            _ => return None,
        };
        if known.is_empty() || !self.rest().starts_with(known.as_bytes()) {
            return None;
        }
        self.at += known.len();
        Some(Slice { kind, start: self.at - known.len(), end: self.at })
    }

    /// Opens the next value if it is an object, and says whether it is.
    #[inline]
    pub fn open_object(&mut self) -> Result<bool, JsonError> {
        Ok(self.peek() == Some(b'{') && self.open(Token::Object).map(|_| true)?)
    }

    /// Opens the next value if it is an array, and says whether it is.
    #[inline]
    pub fn open_array(&mut self) -> Result<bool, JsonError> {
        Ok(self.peek() == Some(b'[') && self.open(Token::Array).map(|_| true)?)
    }

    fn unquoted(&mut self) -> Result<Kind, JsonError> {
        Ok(match self.token()? {
            Token::Object => {
                while self.key_slice()?.is_some() {
                    self.slice()?;
                }
                Kind::Object
            }
            Token::Array => {
                while self.element()? {
                    self.slice()?;
                }
                Kind::Array
            }
            Token::Null => Kind::Null,
            Token::Bool(_) => Kind::Bool,
            Token::Number(_) | Token::String(_) => Kind::Number,
        })
    }

    /// Checks that only white space is left.
    pub fn finish(&mut self) -> Result<(), JsonError> {
        self.peek().map_or(Ok(()), |_| Err(self.error("text after the value")))
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[inline]
    fn advance(&mut self, length: usize) -> &'a str {
        self.at += length;
        self.text.get(self.at - length..self.at).unwrap_or_default()
    }

    #[inline]
    fn error(&self, problem: &'static str) -> JsonError {
        JsonError { problem, at: self.at }
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(*byte),
            }
        }
    }

    #[inline]
    fn expect(&mut self, byte: u8, problem: &'static str) -> Result<(), JsonError> {
        if self.peek() != Some(byte) {
            return Err(self.error(problem));
        }
        self.at += 1;
        Ok(())
    }

    #[inline]
    fn word(&mut self, word: &str, token: Token<'a>) -> Result<Token<'a>, JsonError> {
        if !self.rest().starts_with(word.as_bytes()) {
            return Err(self.error("expected a value"));
        }
        self.at += word.len();
        Ok(token)
    }

    #[inline]
    fn open(&mut self, token: Token<'a>) -> Result<Token<'a>, JsonError> {
        if self.depth == MAX_DEPTH {
            return Err(self.error("nesting deeper than 128 levels"));
        }
        self.at += 1;
        self.depth += 1;
        self.first = true;
        Ok(token)
    }

    #[inline]
    fn member(&mut self, close: u8) -> Result<bool, JsonError> {
        let first = std::mem::take(&mut self.first);
        if self.peek() == Some(close) {
            self.at += 1;
            self.depth = self.depth.saturating_sub(1);
            return Ok(false);
        }
        if !first {
            self.expect(b',', "expected a comma or a closing bracket")?;
        }
        Ok(true)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Slice, JsonError> {
        self.at += 1;
        let start = self.at;
        self.at += plain_prefix(self.rest());
        let mut kind = Kind::String;
        if self.rest().first() != Some(&b'"') {
            kind = Kind::Escaped;
            self.pass_escapes()?;
        }
        self.at += 1;
        Ok(Slice { kind, start, end: self.at - 1 })
    }

    #[inline(never)]
    fn pass_escapes(&mut self) -> Result<(), JsonError> {
        self.unescape(|_| {})
    }

    /// A scanner inside a string, for [`unescape`](Self::unescape).
    #[inline]
    pub(super) fn inside(text: &'a str, at: usize) -> Self {
        Self { at, ..Self::new(text) }
    }

    /// Hands over the rest of a string in pieces, and stops at its closing quote.
    pub(super) fn unescape(&mut self, mut piece: impl FnMut(&str)) -> Result<(), JsonError> {
        loop {
            piece(self.advance(plain_prefix(self.rest())));
            let character = match self.rest() {
                [b'"', ..] => return Ok(()),
                [b'\\', b'u', ..] => self.code_point()?,
                [b'\\', letter, ..] => {
                    let character = match letter {
                        b'"' | b'\\' | b'/' => char::from(*letter),
                        b'b' => '\u{8}',
                        b'f' => '\u{c}',
                        b'n' => '\n',
                        b'r' => '\r',
                        b't' => '\t',
                        _ => return Err(self.error("an unknown escape")),
                    };
                    self.at += 2;
                    character
                }
                [] | [b'\\'] => return Err(self.error("an unclosed string")),
                _ => return Err(self.error("a control character in a string")),
            };
            piece(character.encode_utf8(&mut [0; 4]));
        }
    }

    fn code_point(&mut self) -> Result<char, JsonError> {
        let first = self.code_unit()?;
        let second = if (0xd800..0xdc00).contains(&first) { Some(self.code_unit()?) } else { None };
        let decoded = char::decode_utf16(std::iter::once(first).chain(second)).next();
        decoded.and_then(Result::ok).ok_or(self.error("half of a surrogate pair"))
    }

    fn code_unit(&mut self) -> Result<u16, JsonError> {
        let digits = self.rest().strip_prefix(b"\\u").and_then(|rest| rest.get(..4));
        let unit = digits.and_then(|digits| {
            digits
                .iter()
                .try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
        });
        let unit = unit.ok_or(self.error("a bad \\u escape"))?;
        self.at += 6;
        Ok(unit as u16)
    }
}

impl Slice {
    /// A string's content, or the JSON text of anything else.
    #[inline]
    pub fn text(self, document: &str) -> Cow<'_, str> {
        if self.kind != Kind::Escaped {
            return Cow::Borrowed(document.get(self.range()).unwrap_or_default());
        }
        let mut text = String::with_capacity(self.range().len());
        self.pieces(document, |piece| text.push_str(piece));
        Cow::Owned(text)
    }

    /// Hands over [`text`](Self::text) in pieces, allocating nothing.
    #[inline]
    pub fn pieces(self, document: &str, mut piece: impl FnMut(&str)) {
        if self.kind == Kind::Escaped {
            // The scanner that made this slice has checked every escape.
            let _ = Scanner::inside(document, self.start).unescape(piece);
        } else {
            piece(document.get(self.range()).unwrap_or_default());
        }
    }

    /// Whether [`text`](Self::text) is `expected`.
    #[inline]
    pub fn is(self, document: &str, expected: &str) -> bool {
        match self.kind {
            Kind::Escaped => self.text(document) == expected,
            _ => self.bytes(document) == expected.as_bytes(),
        }
    }
}

/// The kind and length of the null, boolean or number that `text` starts with. A number that may
/// have too many digits is left to [`Scanner::token`].
#[inline]
fn bare_scalar(text: &[u8]) -> Option<(Kind, usize)> {
    match text {
        [b'n', b'u', b'l', b'l', ..] => Some((Kind::Null, 4)),
        [b't', b'r', b'u', b'e', ..] => Some((Kind::Bool, 4)),
        [b'f', b'a', b'l', b's', b'e', ..] => Some((Kind::Bool, 5)),
        _ => Some((Kind::Number, number_prefix(text).filter(|length| *length <= MAX_DIGITS)?)),
    }
}
