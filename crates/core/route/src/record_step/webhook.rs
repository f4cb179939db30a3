//! A webhook's settings, and which parts of them count as secrets.

use rowyard_expr::Template;

use super::secret::{SecretTemplate, SecretText};
use super::{FieldRef, Result};

/// A request for each record.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Webhook {
    /// Its actions come after the host.
    pub url: SecretTemplate,
    pub method: String,
    pub headers: Vec<(String, SecretText)>,
    pub body: Option<Template>,
    /// Where the response's body goes.
    pub response: Option<FieldRef>,
    /// Where its status goes.
    pub status: Option<FieldRef>,
    /// The lowest status that is a failure.
    pub fail_from: u32,
    pub timeout_ms: u32,
    pub retries: Retries,
}

/// How often a failed request is repeated, and how long after.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Retries {
    pub count: u32,
    pub min_ms: u32,
    pub max_ms: u32,
    /// What each wait is of the one before, in percent.
    pub growth_percent: u32,
}

impl Default for Retries {
    fn default() -> Self {
        Self { count: 0, min_ms: 100, max_ms: 5000, growth_percent: 200 }
    }
}

/// The headers whose values are no secret.
const PLAIN_HEADERS: [&str; 6] = [
    "accept",
    "accept-language",
    "cache-control",
    "content-language",
    "content-type",
    "user-agent",
];
/// What announces a secret in a URL.
const TELLING: [&str; 9] =
    ["auth", "code", "cred", "key", "pass", "secret", "session", "sig", "token"];

impl Webhook {
    pub const FAIL_FROM: u32 = 400;
    pub const TIMEOUT_MS: u32 = 30_000;

    pub(super) fn check(&self) -> Result<()> {
        self.response.iter().chain(&self.status).try_for_each(FieldRef::check_one_value)?;
        match (&self.response, &self.status) {
            (Some(one), Some(other)) if (one.root, &one.path) == (other.root, &other.path) => {
                Err(one.error("cannot take both the response and its status"))
            }
            _ => Ok(()),
        }
    }

    /// Whether a header's value counts as a secret.
    pub fn is_secret_header(name: &str) -> bool {
        !PLAIN_HEADERS.iter().any(|plain| plain.eq_ignore_ascii_case(name))
    }

    /// The URL's text, with `hide` applied to each part that may be a secret: the login, and all
    /// after the host that is not a plain word. A `${NAME}` in such a part's place is one too.
    pub fn url_with(&self, mut hide: impl FnMut(&str) -> String) -> String {
        let mut rest = self.url.0.text();
        let mut out = String::new();
        if let Some((scheme, tail)) = rest.split_once("://").filter(|(it, _)| !it.contains('{')) {
            out.extend([scheme, "://"]);
            rest = tail;
        }
        let (authority, tail) = split_at_any(rest, "/?#");
        match authority.rsplit_once('@') {
            Some((login, host)) => out.extend([&hide(login), "@", host]),
            None => out += authority,
        }
        rest = tail;
        let mut is_announced = false;
        while !rest.is_empty() {
            let (part, tail) = split_at_any(rest, "/?#&=");
            let tells = TELLING.iter().any(|word| part.to_ascii_lowercase().contains(word));
            let is_name = tail.starts_with('=') && out.ends_with(['?', '&']) && !part.contains('$');
            let is_kept = is_name || (is_plain_word(part) && !is_announced && !tells);
            out += &if is_kept || part.is_empty() { part.to_owned() } else { hide(part) };
            is_announced = tells && (is_name || is_plain_word(part)) && tail.starts_with('=');
            let length = match tail.strip_prefix("{{") {
                Some(action) => action.find("}}").map_or(tail.len(), |end| end + 4),
                None => tail.len().min(1),
            };
            out += &tail[..length];
            rest = &tail[length..];
        }
        out
    }
}

/// Splits before the first action, or the first of `separators` that is outside a `${NAME}`.
fn split_at_any<'a>(text: &'a str, separators: &str) -> (&'a str, &'a str) {
    let mut in_reference = false;
    for (at, c) in text.char_indices() {
        if !in_reference && (separators.contains(c) || text[at..].starts_with("{{")) {
            return text.split_at(at);
        }
        in_reference = if in_reference { c != '}' } else { text[at..].starts_with("${") };
    }
    (text, "")
}

/// Such as `orders`, `order-lines.json` or `v2`.
fn is_plain_word(part: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase();
    let is_word = |word: &str| word.len() <= 3 || word.len() <= 14 && word.chars().all(is_letter);
    part.len() <= 30 && !part.contains('$') && part.split(['-', '_', '.']).all(is_word)
}
