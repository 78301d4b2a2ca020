//! The tenant's name, checked once.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Scope(String);

impl Scope {
    pub fn local() -> Self {
        Self("local".into())
    }

    pub fn is_local(&self) -> bool {
        self.0 == "local"
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A DNS label of at most 41 characters that no other scope has. The Helm chart works out the same one.
    pub fn dns_name(&self) -> String {
        let mut slug: Vec<u8> =
            self.0.bytes().map(|byte| if byte.is_ascii_alphanumeric() { byte } else { b'-' }).collect();
        slug.dedup_by(|a, b| (*a, *b) == (b'-', b'-'));
        let slug = String::from_utf8_lossy(&slug[..slug.len().min(20)]).to_ascii_lowercase();
        let name = format!("{}-{}", slug.trim_matches('-'), hex::encode(&Sha256::digest(&self.0)[..10]));
        name.trim_start_matches('-').into()
    }

    /// The name of its workspace and scratch directory, which no other scope has. Programs name a project after its
    /// directory, and refuse or misread the `%` of an encoded name.
    pub fn folder(&self) -> String {
        let name = self.0.as_bytes();
        let like_a_dns_name = name.last_chunk::<20>().is_some_and(|end| end.iter().all(u8::is_ascii_hexdigit));
        let is_plain = self.encoded() == self.0 && name[0].is_ascii_alphanumeric() && !like_a_dns_name;
        if is_plain { self.0.clone() } else { self.dns_name() }
    }

    /// A directory name that no other scope has, even where names ignore case.
    pub fn encoded(&self) -> String {
        const LONGEST: usize = 150;
        let escape = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
            _ => format!("%{byte:02x}"),
        };
        let name: String = self.0.bytes().map(escape).collect();
        if name.len() <= LONGEST {
            return name;
        }
        // `~` is always escaped above, so a shortened name cannot equal a whole one.
        format!("{}~{}", &name[..LONGEST - 65], hex::encode(Sha256::digest(&self.0)))
    }
}

impl TryFrom<String> for Scope {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if !(1..=200).contains(&name.len()) {
            Err("a scope has 1 to 200 bytes")
        } else if name.contains(char::is_control) {
            Err("a scope has no control characters")
        } else {
            Ok(Self(name))
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn two_scopes_never_share_a_directory(shared in "é{0,90}", a in "[aA/_.%2f~]{1,4}", b in "[aA/_.%2f~]{1,4}") {
            let [first, second] = [&a, &b].map(|end| Scope::try_from(format!("{shared}{end}")).unwrap().encoded());
            prop_assert_eq!(first.eq_ignore_ascii_case(&second), a == b);
            prop_assert!(first.len() <= 255 && !first.contains(['/', '.']));
        }

        #[test]
        fn no_scope_can_be_named_into_anothers_workspace(name in "[a1A:_.@-]{1,24}") {
            let scope = Scope::try_from(name).unwrap();
            let named_after_it = Scope::try_from(scope.folder()).unwrap();
            prop_assert_eq!(named_after_it.folder() == scope.folder(), named_after_it == scope);
            prop_assert!(!scope.folder().contains(['%', '.']) && !scope.folder().starts_with(['-', '_']));
        }

        #[test]
        fn two_scopes_never_share_a_dns_name(shared in "[aé:-]{0,30}", a in "[aA/_.-]{1,4}", b in "[aA/_.-]{1,4}") {
            let [first, second] = [&a, &b].map(|end| Scope::try_from(format!("{shared}{end}")).unwrap().dns_name());
            prop_assert_eq!(first == second, a == b);
            prop_assert!(first.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            prop_assert!(first.len() <= 41 && !first.starts_with('-') && !first.contains("--"));
        }
    }
}
