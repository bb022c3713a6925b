//! Reads text as it was before a program escaped it, and remembers where each byte came from.

/// The bytes that an escape stands for, and the length of the escape.
type Escape = Option<(Vec<u8>, usize)>;

pub(super) struct Reading {
    pub(super) bytes: Vec<u8>,
    /// For each byte, and for the end, the offset in the original text.
    pub(super) offsets: Vec<usize>,
}

/// The text as it is, and without each kind of escape. A string within JSON is escaped twice.
pub(super) fn readings(text: &str) -> Vec<Reading> {
    let plain = Reading { bytes: text.into(), offsets: (0..=text.len()).collect() };
    let once = plain.without(backslash);
    let twice = once.as_ref().and_then(|it| it.without(backslash));
    let (url, html) = (plain.without(percent), plain.without(entity));
    [Some(plain), once, twice, url, html].into_iter().flatten().collect()
}

impl Reading {
    /// None if there is no such escape.
    fn without(&self, escape: fn(&[u8]) -> Escape) -> Option<Self> {
        let (mut bytes, mut offsets, mut at) = (Vec::new(), Vec::new(), 0);
        while let Some(rest @ [first, ..]) = self.bytes.get(at..) {
            match escape(rest) {
                Some((meant, length)) => {
                    bytes.extend(meant);
                    offsets.resize(bytes.len(), self.offsets[at]);
                    at += length;
                }
                None => {
                    bytes.push(*first);
                    offsets.push(self.offsets[at]);
                    at += 1;
                }
            }
        }
        offsets.extend(self.offsets.last());
        (bytes.len() < self.bytes.len()).then_some(Self { bytes, offsets })
    }
}

fn hex(text: &[u8], start: usize, digits: usize) -> Option<u32> {
    let mut digits = text.get(start..start + digits)?.iter();
    digits.try_fold(0, |sum: u32, digit| Some(sum << 4 | char::from(*digit).to_digit(16)?))
}

fn byte(number: u32, length: usize) -> Escape {
    Some((vec![number.try_into().ok()?], length))
}

fn character(number: u32, length: usize) -> Escape {
    Some((char::from_u32(number)?.to_string().into(), length))
}

/// As in JSON, and in the quoted strings of Python, JavaScript, Go and Rust.
fn backslash(text: &[u8]) -> Escape {
    match text {
        [b'\\', b'n', ..] => Some((vec![b'\n'], 2)),
        [b'\\', b'r', ..] => Some((vec![b'\r'], 2)),
        [b'\\', b't', ..] => Some((vec![b'\t'], 2)),
        [b'\\', b'x', ..] => byte(hex(text, 2, 2)?, 4),
        [b'\\', b'U', ..] => character(hex(text, 2, 8)?, 10),
        [b'\\', b'u', b'{', rest @ ..] => {
            let digits = rest.iter().take(7).position(|it| *it == b'}')?;
            character(hex(text, 3, digits)?, digits + 4)
        }
        [b'\\', b'u', ..] => character(hex(text, 2, 4)?, 6).or_else(|| {
            let pair = [hex(text, 2, 4)?.try_into().ok()?, hex(text, 8, 4)?.try_into().ok()?];
            Some((String::from_utf16(&pair).ok()?.into(), 12))
        }),
        [b'\\', mark, ..] if mark.is_ascii_punctuation() => Some((vec![*mark], 2)),
        _ => None,
    }
}

fn percent(text: &[u8]) -> Escape {
    byte(hex(text.strip_prefix(b"%")?, 0, 2)?, 3)
}

fn entity(text: &[u8]) -> Escape {
    const NAMES: [(&str, u8); 7] = [
        ("amp;", b'&'),
        ("lt;", b'<'),
        ("gt;", b'>'),
        ("quot;", b'"'),
        ("#34;", b'"'),
        ("#39;", b'\''),
        ("#x27;", b'\''),
    ];
    let rest = text.strip_prefix(b"&")?;
    let (name, meant) = NAMES.iter().find(|(name, _)| rest.starts_with(name.as_bytes()))?;
    Some((vec![*meant], name.len() + 1))
}
