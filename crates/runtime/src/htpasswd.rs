//! Basic authentication against an htpasswd file, as ingress controllers do it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use sha1::Sha1;
use subtle::ConstantTimeEq;

/// Users and their password hashes.
#[derive(Clone, PartialEq)]
pub struct Htpasswd(Vec<(String, Hash)>);

#[derive(Clone, PartialEq)]
enum Hash {
    Apr1 { salt: String, digest: String },
    Bcrypt(String),
    Sha1(String),
}

/// Never quotes the file, which is a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum HtpasswdError {
    #[error("it lists no user")]
    Empty,
    #[error("its line {0} is not USER:HASH with a bcrypt, apr1 or SHA-1 hash")]
    Unreadable(usize),
}

impl Htpasswd {
    pub fn parse(text: &str) -> Result<Self, HtpasswdError> {
        let lines = text.lines().map(str::trim).zip(1..);
        let users = lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            .map(|(line, number)| parse_line(line).ok_or(HtpasswdError::Unreadable(number)))
            .collect::<Result<Vec<_>, _>>()?;
        if users.is_empty() { Err(HtpasswdError::Empty) } else { Ok(Self(users)) }
    }

    /// Checks the value of an `Authorization` header. Slow by design.
    pub(crate) fn admits(&self, authorization: &str) -> bool {
        let Some((scheme, encoded)) = authorization.split_once(' ') else { return false };
        let Ok(credentials) = STANDARD.decode(encoded.trim()) else { return false };
        scheme.eq_ignore_ascii_case("basic")
            && self.0.iter().any(|(user, hash)| {
                let password = credentials.strip_prefix(format!("{user}:").as_bytes());
                password.is_some_and(|password| hash.matches(password))
            })
    }
}

fn parse_line(line: &str) -> Option<(String, Hash)> {
    let (user, rest) = line.split_once(':')?;
    let hash = rest.split(':').next()?;
    let hash = if let Some(rest) = hash.strip_prefix("$apr1$") {
        let (salt, digest) = rest.split_once('$')?;
        Hash::Apr1 { salt: salt.to_owned(), digest: digest.to_owned() }
    } else if let Some(digest) = hash.strip_prefix("{SHA}") {
        Hash::Sha1(digest.to_owned())
    } else {
        hash.parse::<bcrypt::HashParts>().ok()?;
        Hash::Bcrypt(hash.to_owned())
    };
    Some((user.to_owned(), hash))
}

impl Hash {
    fn matches(&self, password: &[u8]) -> bool {
        let same =
            |computed: String, stored: &str| computed.as_bytes().ct_eq(stored.as_bytes()).into();
        match self {
            Self::Apr1 { salt, digest } => same(apr1(password, salt.as_bytes()), digest),
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).is_ok_and(|matches| matches),
            Self::Sha1(digest) => same(STANDARD.encode(Sha1::digest(password)), digest),
        }
    }
}

/// Apache's variant of MD5-crypt, the default of `htpasswd`. No maintained crate has it.
fn apr1(password: &[u8], salt: &[u8]) -> String {
    const ALPHABET: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [&[usize]; 6] =
        [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];

    let mut seed = [password, b"$apr1$", salt].concat();
    seed.extend(
        Md5::digest([password, salt, password].concat()).iter().cycle().take(password.len()),
    );
    let mut length = password.len();
    while length > 0 {
        seed.push(if length & 1 == 1 { 0 } else { password[0] });
        length >>= 1;
    }
    let digest = (0..1000).fold(Md5::digest(seed), |digest, round| {
        let (first, last) =
            if round % 2 == 1 { (password, &digest[..]) } else { (&digest[..], password) };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let again = if round % 7 == 0 { &[] } else { password };
        Md5::digest([first, salt, again, last].concat())
    });
    let groups = ORDER.iter().flat_map(|group| {
        let bits = group.iter().fold(0, |bits, &index| bits << 8 | usize::from(digest[index]));
        (0..=group.len()).map(move |place| char::from(ALPHABET[bits >> (6 * place) & 63]))
    });
    groups.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by Apache's `htpasswd`, each for the password "open: sésame".
    const FILE: &str = "\
# staff
apr:$apr1$2v/aoM/X$imzbyUFEoeiHAEPExa6dY.
bcrypt:$2y$05$34r.Ft0dM0rv4PV4V1hpOe1i4sMOxmizUWanRWhM0qhIds9mqJD6.
sha:{SHA}lRaVmKpSKNRvZaOIwze17fbJb84=
";

    #[test]
    fn admits_each_user_with_the_right_password_only() {
        let file = Htpasswd::parse(FILE).unwrap();
        let basic = |credentials: String| format!("Basic {}", STANDARD.encode(credentials));
        for user in ["apr", "bcrypt", "sha"] {
            assert!(file.admits(&basic(format!("{user}:open: sésame"))), "{user}");
            assert!(!file.admits(&basic(format!("{user}:open"))), "{user}");
            assert!(!file.admits(&basic(format!("{user}:"))), "{user}");
        }
        assert!(!file.admits(&basic("other:open: sésame".into())));
        assert!(!file.admits("Basic ???"));
    }

    #[test]
    fn refuses_a_file_that_it_cannot_enforce() {
        assert_eq!(Htpasswd::parse("# nobody\n").err(), Some(HtpasswdError::Empty));
        assert_eq!(Htpasswd::parse("\nops:plain").err(), Some(HtpasswdError::Unreadable(2)));
    }
}
