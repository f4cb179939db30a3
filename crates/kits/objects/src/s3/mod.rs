//! Objects in a bucket. `rusty-s3` signs each request in its URL, so no error may quote one.

mod access;

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use access::{Access, Variables};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use md5::{Digest, Md5};
use rowyard_connector::{Error, ErrorKind, Tls};
use rowyard_net::{Untrusted, http_agent};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, S3Action};
use ureq::Agent;
use ureq::http::{Method, Request};

use crate::{Listing, S3Settings, Store, check_key, too_large, too_short};

/// How long a request may take, beyond its body at the slowest rate. A stop waits for it.
const TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
/// How long a signature is good, which allows for clocks that differ.
const SIGNED_FOR: Duration = Duration::from_secs(900);
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];
/// The most that a page of a listing, or an error, may have.
const DOCUMENT_LIMIT: u64 = 16 << 20;

pub struct S3 {
    agent: Agent,
    access: Access,
    /// Changes once if the server names its region.
    bucket: Mutex<Bucket>,
    name: String,
    /// Empty, or ends with a slash.
    prefix: String,
    put_headers: Vec<(&'static str, String)>,
}

/// A request but for its URL.
struct Call<'a> {
    method: Method,
    headers: &'a [(&'static str, String)],
    body: &'a [u8],
    limit: u64,
}

struct Answer {
    status: u16,
    body: Vec<u8>,
    region: Option<String>,
    /// Whether an earlier try failed, and so may have taken effect.
    is_repeat: bool,
}

impl Call<'_> {
    fn plain(method: Method, limit: u64) -> Self {
        Self { method, headers: &[], body: &[], limit }
    }
}

impl Answer {
    /// An element of an error document.
    fn said(&self, name: &str) -> String {
        let text = String::from_utf8_lossy(&self.body);
        let rest = text.split_once(&format!("<{name}>")).unwrap_or_default().1;
        rest.chars().take_while(|c| !matches!(c, '<' | '\n')).take(300).collect()
    }

    fn is_absent(&self) -> bool {
        self.status == 404 && self.said("Code") == "NoSuchKey"
    }
}

impl S3 {
    pub fn new(
        name: &str,
        prefix: &str,
        settings: &S3Settings,
        variables: Variables<'_>,
    ) -> Result<Self, Error> {
        let access = Access::new(name, settings, variables)?;
        let bucket = access.bucket(name, access.region.as_deref().unwrap_or("us-east-1"))?;
        let headers = [
            ("x-amz-acl", &settings.acl),
            ("x-amz-server-side-encryption", &settings.sse),
            ("x-amz-server-side-encryption-aws-kms-key-id", &settings.sse_kms_key_id),
            ("x-amz-storage-class", &settings.storage_class),
        ];
        Ok(Self {
            agent: settings
                .tls
                .as_ref()
                .map_or_else(usual_agent, |tls| http_agent(tls, TIMEOUT))?,
            access,
            bucket: Mutex::new(bucket),
            name: name.to_owned(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            put_headers: headers.into_iter().filter_map(|(n, v)| Some((n, v.clone()?))).collect(),
        })
    }

    fn object(&self, key: &str) -> Result<String, Error> {
        check_key(key).map(|()| format!("{}{key}", self.prefix))
    }

    fn bucket(&self) -> std::sync::MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tries again after a retryable error. The answer is a success, or one that `is_expected`.
    fn ask(
        &self,
        object: &str,
        call: &Call<'_>,
        sign: impl Fn(&Bucket) -> String,
        is_expected: impl Fn(&Answer) -> bool,
    ) -> Result<Answer, Error> {
        let (mut pauses, mut is_repeat) = (PAUSES.into_iter(), false);
        loop {
            let bucket = self.bucket().clone();
            let error = match self.exchange(&sign(&bucket), call) {
                Ok(answer) if answer.status / 100 == 2 || is_expected(&answer) => {
                    return Ok(Answer { is_repeat, ..answer });
                }
                Ok(answer) => self.refusal(&bucket, &answer),
                Err(error) => error,
            };
            match pauses.next().filter(|_| error.kind() == ErrorKind::Retryable) {
                Some(pause) => thread::sleep(pause),
                None => return Err(error.about(format!("s3://{}/{object}", self.name))),
            }
            is_repeat = true;
        }
    }

    fn exchange(&self, url: &str, call: &Call<'_>) -> Result<Answer, Error> {
        let exchange = || {
            let request = Request::builder().method(&call.method).uri(url);
            let request = call.headers.iter().fold(request, |it, (n, v)| it.header(*n, v));
            let bytes = (call.body.len() as u64).saturating_add(call.limit).min(1 << 32);
            let timeout = TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
            let mut response = if call.method == Method::PUT {
                let request = self.agent.configure_request(request.body(call.body)?);
                self.agent.run(request.timeout_global(Some(timeout)).build())?
            } else {
                let request = self.agent.configure_request(request.body(())?);
                let request = request.timeout_recv_response(Some(TIMEOUT));
                self.agent.run(request.timeout_global(Some(timeout)).build())?
            };
            let region = response.headers().get("x-amz-bucket-region");
            let region = region.and_then(|it| it.to_str().ok()).map(str::to_owned);
            let is_object = response.status().is_success() && call.method == Method::GET;
            let limit = if is_object { call.limit } else { DOCUMENT_LIMIT };
            let body = response.body_mut().with_config().limit(limit.saturating_add(1));
            let body = body.read_to_vec()?;
            Ok(Answer { status: response.status().as_u16(), body, region, is_repeat: false })
        };
        exchange().map_err(|error| match error {
            ureq::Error::BodyExceedsLimit(limit) => too_large(limit.saturating_sub(1)),
            ureq::Error::Other(cause) if cause.is::<Untrusted>() => Error::fatal(cause)
                .remedy("set `tls.ca`, and use a host name that the certificate has"),
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
                Error::fatal("the key or a setting cannot be part of a request")
            }
            ureq::Error::Io(error) => unreachable_server(error),
            error => unreachable_server(error),
        })
    }

    fn refusal(&self, bucket: &Bucket, answer: &Answer) -> Error {
        let (status, code) = (answer.status, answer.said("Code"));
        let cause = format!("S3 answered with status {status} {code} {}", answer.said("Message"));
        let keys = self.access.credentials.iter();
        let secrets = keys.flat_map(|it| [it.key(), it.secret(), it.token().unwrap_or_default()]);
        let cause = (secrets.filter(|secret| secret.len() > 3))
            .fold(cause.trim_end().to_owned(), |cause, secret| cause.replace(secret, "***"));
        let named = answer.region.clone().unwrap_or_else(|| answer.said("Region"));
        if !named.is_empty() && named != bucket.region() && matches!(status, 301 | 307 | 400) {
            return match self.access.bucket(&self.name, &named) {
                Ok(moved) if self.access.region.is_none() => {
                    *self.bucket() = moved;
                    Error::retryable(cause)
                }
                Ok(_) => Error::fatal(cause).remedy(format!("set `region` to {named}")),
                Err(error) => error,
            };
        }
        match (status, code.as_str()) {
            (501, _) => Error::fatal(cause)
                .remedy("use a server that has conditional writes, and the options that are set"),
            (408 | 409 | 429 | 500.., _) | (_, "RequestTimeout" | "BadDigest") => {
                Error::retryable(cause)
            }
            (_, "NoSuchBucket") => Error::fatal(cause).remedy("create the bucket"),
            (401 | 403, _) | (_, "ExpiredToken") => Error::fatal(cause).remedy(
                "check the keys and this machine's clock; the keys need s3:ListBucket, \
                 s3:GetObject, s3:PutObject and s3:DeleteObject",
            ),
            _ => Error::fatal(cause).remedy("check `endpoint`, `region` and `force-path-style`"),
        }
    }

    fn write(&self, key: &str, body: &[u8], replaces: bool) -> Result<Answer, Error> {
        let object = self.object(key)?;
        let mut headers = self.put_headers.clone();
        // The signature does not cover the body, but it covers this.
        headers.push(("content-md5", BASE64.encode(Md5::digest(body))));
        headers.extend((!replaces).then(|| ("if-none-match", "*".to_owned())));
        let sign = |bucket: &Bucket| {
            let mut action = bucket.put_object(self.access.credentials.as_ref(), &object);
            for (name, value) in &headers {
                action.headers_mut().insert(*name, value.as_str());
            }
            action.sign(SIGNED_FOR).into()
        };
        let call = Call { method: Method::PUT, headers: &headers, body, limit: 0 };
        self.ask(&object, &call, sign, |answer| !replaces && answer.status == 412)
    }
}

/// Each client loads the system's certificates, and a sink may have other keys for every table.
fn usual_agent() -> Result<Agent, Error> {
    static AGENT: OnceLock<Result<Agent, Error>> = OnceLock::new();
    AGENT.get_or_init(|| http_agent(&Tls::default(), TIMEOUT)).clone()
}

fn unreachable_server(cause: impl std::fmt::Display) -> Error {
    Error::retryable(cause).remedy("start the server, or check `endpoint`")
}

impl Store for S3 {
    fn get(&self, key: &str, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        let (object, keys) = (self.object(key)?, self.access.credentials.as_ref());
        let sign = |bucket: &Bucket| bucket.get_object(keys, &object).sign(SIGNED_FOR).into();
        let answer =
            self.ask(&object, &Call::plain(Method::GET, limit), sign, Answer::is_absent)?;
        Ok((answer.status != 404).then_some(answer.body))
    }

    fn get_range(&self, key: &str, range: Range<u64>) -> Result<Option<Vec<u8>>, Error> {
        let (object, keys) = (self.object(key)?, self.access.credentials.as_ref());
        let sign = |bucket: &Bucket| bucket.get_object(keys, &object).sign(SIGNED_FOR).into();
        let wanted = range.end.saturating_sub(range.start);
        let headers = [("range", format!("bytes={}-{}", range.start, range.end.saturating_sub(1)))];
        let call = Call { headers: &headers, ..Call::plain(Method::GET, wanted) };
        match self.ask(&object, &call, sign, Answer::is_absent)? {
            Answer { status: 404, .. } => Ok(None),
            Answer { body, .. } if body.len() as u64 == wanted => Ok(Some(body)),
            _ => Err(too_short(&range).about(format!("s3://{}/{object}", self.name))),
        }
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        self.write(key, bytes, true).map(drop)
    }

    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> Result<bool, Error> {
        let answer = self.write(key, bytes, false)?;
        if answer.status != 412 || !answer.is_repeat {
            return Ok(answer.status != 412);
        }
        // The object may be that of a try whose answer was lost.
        match self.get(key, bytes.len() as u64) {
            Err(error) if error.kind() == ErrorKind::Retryable => Err(error),
            found => Ok(found.ok().flatten().is_some_and(|found| found == bytes)),
        }
    }

    fn list(&self, folder: &str) -> Result<Listing, Error> {
        let prefix = match folder {
            "" => self.prefix.clone(),
            folder => self.object(folder)? + "/",
        };
        let (mut listing, mut token) = (Listing::default(), None::<String>);
        loop {
            let sign = |bucket: &Bucket| {
                let mut action = bucket.list_objects_v2(self.access.credentials.as_ref());
                action.with_prefix(prefix.as_str());
                action.with_delimiter("/");
                token.iter().for_each(|token| action.with_continuation_token(token.as_str()));
                action.sign(SIGNED_FOR).into()
            };
            let call = Call::plain(Method::GET, DOCUMENT_LIMIT);
            let answer = self.ask(&prefix, &call, sign, |_| false)?;
            let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&answer.body));
            let page =
                page.ok().filter(|it| token.is_none() || it.next_continuation_token != token);
            let page = page.ok_or_else(|| {
                Error::fatal(format!("s3://{}/{prefix}: the answer is no listing", self.name))
                    .remedy("check `endpoint` and `force-path-style`")
            })?;
            let name = |key: &str| {
                let name = key.strip_prefix(&prefix)?.trim_end_matches('/');
                (!name.is_empty()).then(|| name.to_owned())
            };
            listing.objects.extend(page.contents.iter().filter_map(|it| name(&it.key)));
            listing.folders.extend(page.common_prefixes.iter().filter_map(|it| name(&it.prefix)));
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(listing.sorted());
            }
        }
    }

    fn delete(&self, key: &str) -> Result<(), Error> {
        let (object, keys) = (self.object(key)?, self.access.credentials.as_ref());
        let sign = |bucket: &Bucket| bucket.delete_object(keys, &object).sign(SIGNED_FOR).into();
        self.ask(&object, &Call::plain(Method::DELETE, 0), sign, Answer::is_absent).map(drop)
    }
}
