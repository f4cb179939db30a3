//! The shared schema registry, and Confluent's Python client as a reader and writer of messages.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::script::script;
use crate::{Kind, Message, shared_url};

pub struct Registry {
    url: String,
}

impl Registry {
    pub fn shared() -> Option<Self> {
        shared_url(Kind::Registry).map(|url| Self { url })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its host and port, and the path of Confluent's API.
    pub fn address(&self) -> (&str, &str) {
        let rest = self.url.trim_start_matches("http://");
        rest.split_at(rest.find('/').unwrap_or(rest.len()))
    }

    /// The answer to a request that must succeed.
    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let ((host, base), body) =
            (self.address(), body.map(|it| it.to_string()).unwrap_or_default());
        let request = format!(
            "{method} {base}/{path} HTTP/1.0\r\nHost: {host}\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let (mut socket, mut answer) = (TcpStream::connect(host).expect("it runs"), String::new());
        socket.write_all(request.as_bytes()).expect("the request is sent");
        socket.read_to_string(&mut answer).expect("there is an answer");
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        assert!(head.split(' ').nth(1) == Some("200"), "{answer}");
        serde_json::from_str(body).expect("the answer is JSON")
    }

    pub fn set_compatibility(&self, subject: &str, level: &str) {
        self.ask("PUT", &format!("config/{subject}"), Some(json!({"compatibility": level})));
    }

    /// The `key` and `value` of each message; `format` is `avro` or `protobuf`.
    #[track_caller]
    pub fn decode(&self, format: &str, topic: &str, messages: &[Message]) -> Vec<Value> {
        let hex = |part: &Option<Vec<u8>>| part.as_ref().map_or("-".to_owned(), hex::encode);
        let lines = messages.iter().map(|it| format!("{} {}\n", hex(&it.key), hex(&it.value)));
        let output = self.client(["decode", format, topic], &lines.collect::<String>());
        output.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
    }

    /// The Avro messages for lines as `scripts/registry-client encode` takes them.
    #[track_caller]
    pub fn encode(&self, topic: &str, lines: &[String]) -> Vec<Message> {
        let bytes = |text: &str| (text != "-").then(|| hex::decode(text).expect("hexadecimal"));
        let message = |line: &str| {
            let (key, value) = line.split_once(' ').expect("a key and a value");
            Message { key: bytes(key), value: bytes(value), ..Message::default() }
        };
        let lines: String = lines.iter().map(|line| line.replace('\n', " ") + "\n").collect();
        self.client(["encode", "avro", topic], &lines).lines().map(message).collect()
    }

    #[track_caller]
    fn client(&self, [verb, format, topic]: [&str; 3], input: &str) -> String {
        let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
        file.write_all(input.as_bytes()).expect("the file is written");
        let mut command = script("registry-client");
        command.args([verb, format, &self.url, topic]);
        let input = Stdio::from(file.reopen().expect("the file opens"));
        let output = command.stdin(input).output().expect("the client starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}
