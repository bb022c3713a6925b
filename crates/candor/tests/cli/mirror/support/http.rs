//! HTTP by hand, so that a test decides on every byte and sees where an answer breaks off.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::{Blob, PATIENCE};

fn read_head(reader: &mut impl BufRead) -> Vec<String> {
    reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    let mut fields = head.iter().filter_map(|line| line.split_once(": "));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Returns once the head is here.
pub(crate) fn ask(address: SocketAddr, method: &str, path: &str, headers: &[&str]) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let request =
        format!("{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader);
    Answer { status: head[0][9..12].parse().unwrap(), head, reader, body: Vec::new() }
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    head: Vec<String>,
    reader: BufReader<TcpStream>,
    body: Vec<u8>,
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> &str {
        header(&self.head, name).unwrap_or_default()
    }

    /// Waits until this much of the body is here.
    pub(crate) fn reach(&mut self, length: usize) {
        let start = self.body.len();
        self.body.resize(length, 0);
        self.reader.read_exact(&mut self.body[start..]).unwrap();
    }

    /// `None` if it broke off.
    pub(crate) fn finish(mut self) -> Option<Vec<u8>> {
        if let Err(error) = self.reader.read_to_end(&mut self.body) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        (self.header("content-length") == self.body.len().to_string()).then_some(self.body)
    }

    pub(crate) fn text(self) -> String {
        String::from_utf8(self.finish().unwrap()).unwrap()
    }

    #[track_caller]
    pub(crate) fn is(self, blob: &Blob) {
        assert!(self.status == 200, "{}", self.text());
        assert!(self.finish().expect("a whole answer") == blob.bytes, "other bytes came");
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Asked {
    pub(crate) method: String,
    /// Without the query.
    pub(crate) path: String,
    pub(crate) head: Vec<String>,
}

impl Asked {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        header(&self.head, name)
    }

    pub(crate) fn offset(&self) -> usize {
        self.header("range")
            .map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap())
    }

    /// Sends the head of the answer for a blob, and returns the body that belongs to it.
    pub(crate) fn begin<'a>(
        &self,
        stream: &mut TcpStream,
        bytes: &'a [u8],
        more: &str,
    ) -> io::Result<&'a [u8]> {
        let (offset, size) = (self.offset(), bytes.len());
        let status = match self.header("range") {
            Some(_) => {
                format!("206 Partial Content\r\nContent-Range: bytes {offset}-{}/{size}", size - 1)
            }
            None => "200 OK".into(),
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\nConnection: close\r\n{more}Content-Length: {}\r\n\r\n",
            size - offset
        )?;
        Ok(if self.method == "HEAD" { &[] } else { &bytes[offset..] })
    }
}

/// `status` may go on with headers.
pub(crate) fn reply(stream: &mut TcpStream, status: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    stream.write_all(
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
            .as_bytes(),
    )
}

/// Serves until the tests end, and records what it was asked.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    log: Arc<Mutex<Vec<Asked>>>,
}

impl Server {
    pub(crate) fn start(
        address: SocketAddr,
        answer: impl Fn(&Asked, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (listener, answer) = (TcpListener::bind(address).unwrap(), Arc::new(answer));
        let server = Self { address: listener.local_addr().unwrap(), log: Arc::default() };
        let log = Arc::clone(&server.log);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, log) = (Arc::clone(&answer), Arc::clone(&log));
                thread::spawn(move || {
                    let head = read_head(&mut BufReader::new(&stream));
                    let mut words = head.first()?.split([' ', '?']).map(String::from);
                    let asked =
                        Asked { method: words.next()?, path: words.next()?, head: head.clone() };
                    log.lock().unwrap().push(asked.clone());
                    // A mirror hangs up on a source that it leaves.
                    answer(&asked, &mut stream).ok()
                });
            }
        });
        server
    }

    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.log.lock().unwrap().clone()
    }
}
