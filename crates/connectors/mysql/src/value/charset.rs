//! Character sets, decoded to UTF-8 with nothing replaced.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use rowyard_connector::Error;

use crate::bytes::{Malformed, Parsed, big_endian};
use crate::connection::{ClientError, Connection, Endpoint, connect, identifier, literal};

const GB18030: &str = "gb18030";
const INVALID: Malformed = Malformed("it holds bytes that its character set has no character for");

#[derive(Clone, Debug)]
pub enum Charset {
    Utf8,
    Utf16 {
        little_endian: bool,
    },
    Utf32,
    /// One that `encoding_rs` maps as the server does.
    Standard(&'static encoding_rs::Encoding),
    /// What the server says each sequence of one to three bytes means.
    Listed(Arc<HashMap<u32, char>>),
    /// Likewise for one and two bytes, whose meanings differ between editions of the standard.
    Gb18030(Arc<HashMap<u32, char>>),
}

impl Charset {
    #[inline]
    pub fn decode(&self, raw: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        if matches!(self, Self::Utf8 | Self::Standard(_)) && rowyard_model::is_ascii(raw) {
            out.extend_from_slice(raw);
            return Ok(());
        }
        self.decode_beyond_ascii(raw, out)
    }

    fn decode_beyond_ascii(&self, raw: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        let mut push = |character: Option<char>| {
            out.extend_from_slice(character.ok_or(INVALID)?.encode_utf8(&mut [0; 4]).as_bytes());
            Ok(())
        };
        match self {
            Self::Utf8 => {
                simdutf8::basic::from_utf8(raw).map_err(|_| INVALID)?;
                out.extend_from_slice(raw);
                Ok(())
            }
            Self::Utf16 { little_endian } => {
                let (units, []) = raw.as_chunks() else { return Err(INVALID) };
                let read = if *little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                char::decode_utf16(units.iter().copied().map(read)).try_for_each(|c| push(c.ok()))
            }
            Self::Utf32 => {
                let (units, []) = raw.as_chunks() else { return Err(INVALID) };
                units.iter().try_for_each(|unit| push(char::from_u32(u32::from_be_bytes(*unit))))
            }
            Self::Standard(encoding) => decode_standard(encoding, raw, out),
            Self::Listed(characters) => {
                let mut code = 0;
                for byte in raw {
                    code = code << 8 | u32::from(*byte);
                    if let Some(character) = characters.get(&code) {
                        push(Some(*character))?;
                        code = 0;
                    } else if code > 0xffff {
                        break;
                    }
                }
                if code == 0 { Ok(()) } else { Err(INVALID) }
            }
            Self::Gb18030(characters) => decode_gb18030(characters, raw, out),
        }
    }
}

fn decode_gb18030(
    characters: &HashMap<u32, char>,
    mut raw: &[u8],
    out: &mut Vec<u8>,
) -> Parsed<()> {
    while !raw.is_empty() {
        let length = match raw {
            [..=0x7f, ..] => 1,
            [_, b'0'..=b'9', ..] => 4,
            _ => 2,
        };
        let sequence = raw.split_off(..length).ok_or(INVALID)?;
        match characters.get(&(big_endian(sequence) as u32)) {
            Some(known) => out.extend_from_slice(known.encode_utf8(&mut [0; 4]).as_bytes()),
            None if length == 4 => decode_standard(encoding_rs::GB18030, sequence, out)?,
            None => return Err(INVALID),
        }
    }
    Ok(())
}

fn decode_standard(
    encoding: &'static encoding_rs::Encoding,
    raw: &[u8],
    out: &mut Vec<u8>,
) -> Parsed<()> {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let start = out.len();
    let room = decoder.max_utf8_buffer_length_without_replacement(raw.len()).ok_or(INVALID)?;
    out.resize(start + room, 0);
    let (result, _, written) =
        decoder.decode_to_utf8_without_replacement(raw, &mut out[start..], true);
    out.truncate(start + written);
    if result == encoding_rs::DecoderResult::InputEmpty { Ok(()) } else { Err(INVALID) }
}

/// Finds character sets by name. Beyond Unicode and latin1 the server's mappings differ from the
/// web's in many small ways, so each is read from the server when it is first met.
#[derive(Default)]
pub struct Charsets {
    endpoint: Option<Endpoint>,
    listed: Mutex<HashMap<String, Charset>>,
}

impl Charsets {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint: Some(endpoint), ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Result<Charset, Error> {
        Ok(match name {
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" | "binary" => Charset::Utf8,
            "ucs2" | "utf16" => Charset::Utf16 { little_endian: false },
            "utf16le" => Charset::Utf16 { little_endian: true },
            "utf32" => Charset::Utf32,
            "latin1" => Charset::Standard(encoding_rs::WINDOWS_1252),
            _ => self.listed(name)?,
        })
    }

    fn listed(&self, name: &str) -> Result<Charset, Error> {
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(charset) = listed.get(name) {
            return Ok(charset.clone());
        }
        let endpoint = self.endpoint.as_ref().ok_or_else(|| unknown(name))?;
        let characters = Arc::new(list(&mut connect(endpoint)?, name)?);
        let charset = if name == GB18030 { Charset::Gb18030 } else { Charset::Listed }(characters);
        listed.insert(name.to_owned(), charset.clone());
        Ok(charset)
    }
}

fn unknown(name: &str) -> Error {
    Error::fatal(format!("the character set {name} is not supported"))
        .remedy("convert the column to utf8mb4")
}

fn list(connection: &mut Connection, name: &str) -> Result<HashMap<u32, char>, ClientError> {
    let width = connection.value(format!(
        "SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = {}",
        literal(name)
    ))?;
    let width = width.and_then(|width| width.parse().ok()).filter(|width| (1..=3).contains(width));
    let width = if name == GB18030 { Some(2) } else { width };
    let bytes = |from: u8| {
        let numbers: Vec<String> = (from..=255).map(|byte| format!("SELECT {byte} n")).collect();
        format!("({})", numbers.join(" UNION ALL "))
    };
    let by_length = [
        format!("SELECT CHAR(n) s FROM {} x", bytes(0)),
        format!("SELECT CHAR(x.n, y.n) FROM {} x, {} y", bytes(0x80), bytes(0x40)),
        // Only the EUC-JP sets have longer characters, and all of those start with this byte.
        format!("SELECT CHAR(0x8f, x.n, y.n) FROM {0} x, {0} y", bytes(0xa1)),
    ];
    let sequences = by_length[..width.ok_or_else(|| unknown(name))?].join(" UNION ALL ");
    let charset = identifier(name);
    let sql = format!(
        "SET sql_mode = ''; \
         SELECT s, CONVERT(CONVERT(s USING {charset}) USING utf8mb4) FROM ({sequences}) t"
    );
    let mut characters = HashMap::default();
    connection.each_row(sql, |mut fields| {
        if let (Some(sequence), Some(text)) = (fields.field()?, fields.field()?)
            && let Ok(character) = str::from_utf8(text).unwrap_or_default().parse::<char>()
            && (character != '?' || sequence == b"?")
        {
            characters.insert(big_endian(sequence) as u32, character);
        }
        Ok(())
    })?;
    Ok(characters)
}
