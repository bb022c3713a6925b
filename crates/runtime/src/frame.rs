//! The format of the channel between the front and a worker. Numbers are little-endian.
//!
//! The worker says that it is listening, and the front then sends it one batch:
//!
//! ```text
//! batch   = size:u32 call*
//! call    = id:u32 flags:u8 head_size:u32 body_size:u32 head body
//! message = kind:u8 id:u32 status:u16 head_size:u32 body_size:u32 head body
//! ```
//!
//! A head is `name:value` lines. That of a call starts with the line `METHOD TARGET ADDRESS BASE`,
//! where `BASE`, which may be empty, precedes the target in the function's own URLs.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub(crate) type CallId = u32;

/// The largest body in either direction.
pub(crate) const MAX_BODY: usize = 1 << 30;
const MAX_REPLY_HEAD: usize = 1 << 20;
const MESSAGE_HEADER: usize = 15;
pub(crate) const READ_SIZE: usize = 64 << 10;

/// What the front already knows about a call, so that the worker need not read its head.
pub(crate) mod flags {
    pub(crate) const JSON_BODY: u8 = 1;
    pub(crate) const MULTIPART_BODY: u8 = 2;
    pub(crate) const EVENT_HEADERS: u8 = 4;
    pub(crate) const ENCODED_BODY: u8 = 8;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Call {
    pub(crate) flags: u8,
    pub(crate) head: Vec<u8>,
    pub(crate) body: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) head: Bytes,
    pub(crate) body: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    /// The worker has read the last batch and wants the next. The first one ends its start.
    Listening,
    Reply(CallId, Reply),
    /// The handler failed, and the worker has logged this account of how.
    Raised(CallId, String),
    LoadFailed(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("it sent a message of the unknown kind {0}")]
    UnknownKind(u8),
    #[error("it sent {0} bytes of response headers, over the limit of {MAX_REPLY_HEAD}")]
    HeadTooLarge(usize),
    #[error("it sent a response of {0} bytes, over the limit of {MAX_BODY}")]
    BodyTooLarge(usize),
}

/// Calls in their wire format.
#[derive(Debug, PartialEq)]
pub(crate) struct Batch(Vec<u8>);

impl Batch {
    pub(crate) fn empty() -> Self {
        Self(vec![0; size_of::<u32>()])
    }

    /// Sizes fit in 32 bits, since bodies are limited and a large one ends its batch.
    pub(crate) fn push(&mut self, id: CallId, call: &Call) {
        let bytes = &mut self.0;
        bytes.put_u32_le(id);
        bytes.put_u8(call.flags);
        bytes.put_u32_le(call.head.len() as u32);
        bytes.put_u32_le(call.body.len() as u32);
        bytes.put_slice(&call.head);
        bytes.put_slice(&call.body);
        let (size, calls) = bytes.split_at_mut(size_of::<u32>());
        size.copy_from_slice(&(calls.len() as u32).to_le_bytes());
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Takes one message off the front of `buffer`, if all of it has arrived.
pub(crate) fn decode(buffer: &mut BytesMut) -> Result<Option<Message>, FrameError> {
    let Some(mut header) = buffer.get(..MESSAGE_HEADER) else { return Ok(None) };
    let (kind, id, status) = (header.get_u8(), header.get_u32_le(), header.get_u16_le());
    let (head_size, body_size) = (header.get_u32_le() as usize, header.get_u32_le() as usize);
    if head_size > MAX_REPLY_HEAD {
        return Err(FrameError::HeadTooLarge(head_size));
    }
    if body_size > MAX_BODY {
        return Err(FrameError::BodyTooLarge(body_size));
    }
    if let Some(lacking @ 1..) = (MESSAGE_HEADER + head_size + body_size).checked_sub(buffer.len())
    {
        // Growing by doubling would leave a large reply in up to twice its size.
        buffer.reserve(lacking + READ_SIZE);
        return Ok(None);
    }
    buffer.advance(MESSAGE_HEADER);
    let (head, body) = (buffer.split_to(head_size).freeze(), buffer.split_to(body_size).freeze());
    Ok(Some(match kind {
        0 => Message::Listening,
        1 => Message::Reply(id, Reply { status, head, body }),
        2 => Message::Raised(id, String::from_utf8_lossy(&body).into_owned()),
        3 => Message::LoadFailed(String::from_utf8_lossy(&body).into_owned()),
        unknown => return Err(FrameError::UnknownKind(unknown)),
    }))
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    pub(crate) fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..Default::default() }
    }

    /// Reads a batch as a worker does.
    pub(crate) fn read_batch(batch: &Batch) -> Vec<(CallId, Call)> {
        let mut bytes = Bytes::copy_from_slice(batch.bytes());
        assert_eq!(bytes.get_u32_le() as usize, bytes.len());
        let mut calls = Vec::new();
        while !bytes.is_empty() {
            let (id, flags) = (bytes.get_u32_le(), bytes.get_u8());
            let (head, body) = (bytes.get_u32_le() as usize, bytes.get_u32_le() as usize);
            let head = bytes.split_to(head).to_vec();
            calls.push((id, Call { flags, head, body: bytes.split_to(body) }));
        }
        calls
    }

    /// Writes a message as a worker does.
    fn encode(message: &Message) -> Vec<u8> {
        let (kind, id, status, head, body): (u8, u32, u16, &[u8], &[u8]) = match message {
            Message::Listening => (0, 0, 0, b"", b""),
            Message::Reply(id, reply) => (1, *id, reply.status, &reply.head, &reply.body),
            Message::Raised(id, text) => (2, *id, 0, b"", text.as_bytes()),
            Message::LoadFailed(text) => (3, 0, 0, b"", text.as_bytes()),
        };
        let sizes = [head.len() as u32, body.len() as u32].map(u32::to_le_bytes).concat();
        [&[kind][..], &id.to_le_bytes(), &status.to_le_bytes(), &sizes, head, body].concat()
    }

    fn some_bytes() -> impl Strategy<Value = Bytes> {
        vec(any::<u8>(), 0..300).prop_map(Bytes::from)
    }

    fn message() -> impl Strategy<Value = Message> {
        prop_oneof![
            Just(Message::Listening),
            any::<(u32, String)>().prop_map(|(id, text)| Message::Raised(id, text)),
            any::<String>().prop_map(Message::LoadFailed),
            (any::<u32>(), any::<u16>(), some_bytes(), some_bytes()).prop_map(
                |(id, status, head, body)| Message::Reply(id, Reply { status, head, body })
            ),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn messages_survive_any_splitting(messages in vec(message(), 0..12), piece in 1..400usize) {
            let wire: Vec<u8> = messages.iter().flat_map(encode).collect();
            let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
            for piece in wire.chunks(piece) {
                buffer.put_slice(piece);
                decoded.extend(std::iter::from_fn(|| decode(&mut buffer).unwrap()));
            }
            prop_assert_eq!(decoded, messages);
            prop_assert!(buffer.is_empty());
        }

        #[test]
        fn calls_survive_a_batch(parts in vec((any::<(u32, u8)>(), some_bytes(), some_bytes()), 0..12)) {
            let calls: Vec<_> = parts
                .into_iter()
                .map(|((id, flags), head, body)| (id, Call { flags, head: head.to_vec(), body }))
                .collect();
            let mut batch = Batch::empty();
            calls.iter().for_each(|(id, call)| batch.push(*id, call));
            prop_assert_eq!(read_batch(&batch), calls);
        }

        #[test]
        fn noise_is_consumed_only_as_whole_messages(noise in vec(prop_oneof![9 => 0..2u8, 1 => any::<u8>()], 0..64)) {
            let mut buffer = BytesMut::from(&noise[..]);
            match decode(&mut buffer) {
                Ok(None) => prop_assert_eq!(&buffer[..], &noise[..]),
                Ok(Some(_)) => prop_assert!(buffer.len() + MESSAGE_HEADER <= noise.len()),
                Err(_) => prop_assert!(noise.len() >= MESSAGE_HEADER),
            }
        }
    }

    #[test]
    fn an_oversized_reply_is_refused_before_it_arrives() {
        let mut header = BytesMut::from(&[1, 0, 0, 0, 0, 200, 0, 0, 0, 0, 0, 1, 0, 0, 64][..]);
        assert_eq!(decode(&mut header), Err(FrameError::BodyTooLarge(MAX_BODY + 1)));
    }
}
