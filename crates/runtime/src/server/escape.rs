//! Percent-encodes the characters that curl and some clients leave bare in a URL.
//!
//! Express and Bottle serve `?filter={"a":1}`, but hyper refuses it before we see the request.
//! So the bytes are mended on their way in, which takes knowing where each request starts.

/// Enough of a line to read any length from it.
const LINE_KEPT: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Part {
    #[default]
    RequestLine,
    Headers(Framing),
    Body(u64),
    ChunkSize,
    /// With its line ending.
    Chunk(u64),
    Trailers,
    /// We have lost track, and change nothing more. Hyper refuses such a request.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    Length(u64),
    Chunked,
}

/// Follows the HTTP/1 requests of one connection.
#[derive(Default)]
pub(super) struct Escaper {
    part: Part,
    /// The start of a line that has not ended yet.
    line: Vec<u8>,
}

impl Escaper {
    /// Takes the next bytes of the connection, and gives their replacement if they need one.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (mut escaped, mut start) = (None::<Vec<u8>>, 0);
        while start < bytes.len() {
            let is_request_line = self.part == Part::RequestLine;
            let piece = &bytes[start..][..self.advance(&bytes[start..])];
            if is_request_line && piece.iter().any(is_refused) {
                let escaped = escaped.get_or_insert_with(|| bytes[..start].to_vec());
                for byte in piece {
                    match is_refused(byte) {
                        true => {
                            escaped.extend(percent_encoding::percent_encode_byte(*byte).bytes())
                        }
                        false => escaped.push(*byte),
                    }
                }
            } else if let Some(escaped) = &mut escaped {
                escaped.extend_from_slice(piece);
            }
            start += piece.len();
        }
        escaped
    }

    /// Passes over the start of `bytes`, up to the end of one line or body, and counts it.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        match self.part {
            Part::Unknown => bytes.len(),
            Part::Body(left) => self.skip(left, bytes, Part::Body, Part::RequestLine),
            Part::Chunk(left) => self.skip(left, bytes, Part::Chunk, Part::ChunkSize),
            part => {
                let end = memchr::memchr(b'\n', bytes);
                let kept = end.unwrap_or(bytes.len()).min(LINE_KEPT - self.line.len());
                self.line.extend_from_slice(&bytes[..kept]);
                let Some(end) = end else { return bytes.len() };
                self.part = after_line(part, &self.line).unwrap_or(Part::Unknown);
                self.line.clear();
                end + 1
            }
        }
    }

    fn skip(&mut self, left: u64, bytes: &[u8], same: fn(u64) -> Part, next: Part) -> usize {
        let count = left.min(bytes.len() as u64);
        self.part = if count == left { next } else { same(left - count) };
        count as usize
    }
}

fn is_refused(byte: &u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`')
}

fn after_line(part: Part, line: &[u8]) -> Option<Part> {
    let is_cut = line.len() >= LINE_KEPT;
    let is_empty = matches!(line, b"" | b"\r");
    Some(match part {
        Part::RequestLine if !is_empty => Part::Headers(Framing::Length(0)),
        Part::Headers(Framing::Length(0)) | Part::Trailers if is_empty => Part::RequestLine,
        Part::Headers(Framing::Length(length)) if is_empty => Part::Body(length),
        Part::Headers(Framing::Chunked) if is_empty => Part::ChunkSize,
        Part::Headers(Framing::Length(_)) => {
            match (value_of(b"content-length:", line), value_of(b"transfer-encoding:", line)) {
                (Some(_), _) if is_cut => return None,
                (Some(length), _) => Part::Headers(Framing::Length(number(length, 10)?)),
                (_, Some(_)) => Part::Headers(Framing::Chunked),
                (None, None) => part,
            }
        }
        Part::ChunkSize if is_cut => return None,
        Part::ChunkSize => match number(line.split(|byte| *byte == b';').next()?, 16)? {
            0 => Part::Trailers,
            size => Part::Chunk(size.checked_add(2)?),
        },
        _ => part,
    })
}

fn value_of<'a>(name: &[u8], line: &'a [u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value)
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::frame::tests::seeded;

    const DECOY: &str = "GET /?\"<> HTTP/1.1\r\n\r\n";

    fn request(target: &str, body: &str, is_chunked: bool) -> String {
        let head = format!("POST {target} HTTP/1.1\r\nIf-Match: \"<a>\"\r\n");
        match (is_chunked, body.len()) {
            (false, size) => format!("{head}Content-Length: {size}\r\n\r\n{body}"),
            (true, 0) => format!("{head}transfer-encoding: chunked\r\n\r\n0\r\n\r\n"),
            (true, size) => format!(
                "{head}Transfer-Encoding: chunked\r\n\r\n{size:X};a=\"b\"\r\n{body}\r\n0\r\nx: \"\r\n\r\n"
            ),
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn targets_change_and_nothing_else_does(
            requests in vec(("/[a?\"<>`]{0,150}", 0..4usize, any::<bool>()), 1..6),
            piece in 1..300usize,
        ) {
            let (mut sent, mut expected) = (String::new(), String::new());
            for (target, decoys, is_chunked) in requests {
                let body = DECOY.repeat(decoys);
                sent += &request(&target, &body, is_chunked);
                let target = [("\"", "%22"), ("<", "%3C"), (">", "%3E"), ("`", "%60")]
                    .iter()
                    .fold(target, |target, (bare, escaped)| target.replace(bare, escaped));
                expected += &request(&target, &body, is_chunked);
            }
            let mut escaper = Escaper::default();
            let pieces = sent.as_bytes().chunks(piece);
            let got = pieces.flat_map(|piece| escaper.feed(piece).unwrap_or(piece.to_vec()));
            prop_assert_eq!(String::from_utf8(got.collect()).unwrap(), expected);
        }
    }

    #[test]
    fn nothing_changes_after_a_length_that_is_no_number() {
        let sent = format!("POST / HTTP/1.1\r\ncontent-length: many\r\n\r\n{DECOY}");
        assert_eq!(Escaper::default().feed(sent.as_bytes()), None);
    }
}
