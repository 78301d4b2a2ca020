//! Globs over URLs, matched part by part so that a `*` never crosses from one part into the next.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::{Host, Url};
use wildmatch::WildMatchPattern;

/// Only `*` is special: `?` belongs to URLs.
type Wildcard = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UrlGlob {
    written: String,
    scheme: Wildcard,
    host: Wildcard,
    port: Option<Wildcard>,
    path: Wildcard,
    query: Wildcard,
}

impl UrlGlob {
    /// For an allow list: with no port written only the scheme's own matches, and so does no path that climbs.
    pub fn admits(&self, url: &Url) -> bool {
        let path = plain_path(url.path());
        (self.port.is_some() || url.port().is_none()) && !path.split('/').any(|part| part == "..") && self.covers(url)
    }

    /// For a deny list: with no port written, every port matches.
    pub fn covers(&self, url: &Url) -> bool {
        let port = url.port_or_known_default().unwrap_or_default().to_string();
        self.scheme.matches(url.scheme())
            && self.host.matches(&plain_host(url.host()))
            && self.port.as_ref().is_none_or(|pattern| pattern.matches(&port))
            && self.path.matches(&plain_path(url.path()))
            && self.query.matches(url.query().unwrap_or_default())
    }
}

fn plain_host(host: Option<Host<&str>>) -> String {
    match host {
        Some(Host::Ipv6(address)) if let Some(mapped) = address.to_ipv4_mapped() => mapped.to_string(),
        host => host.map(|host| host.to_string().trim_end_matches('.').to_owned()).unwrap_or_default(),
    }
}

/// A path as a server is likely to read it: escapes decoded, and repeated or trailing slashes aside.
fn plain_path(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut plain: String =
        decoded.split(['/', '\\']).filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect();
    if !plain.ends_with('*') {
        plain.push('/');
    }
    plain
}

impl TryFrom<String> for UrlGlob {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let malformed = || format!("`{written}` is not a URL glob such as https://*.example.com/*");
        // Read as one glob, two would match nothing, and a deny list would deny nothing.
        if written.trim().contains(char::is_whitespace) || [";http", ",http", "*,"].iter().any(|s| written.contains(s))
        {
            return Err(format!(
                "{}; put a comma between two globs, or each after a `- ` of its own, and write a space as %20",
                malformed()
            ));
        }
        let (scheme, rest) = written.trim().split_once("://").unwrap_or(("*", written.trim()));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, "*"));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, "*"));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
            _ if rest == "*" => (authority, Some("*")),
            _ => (authority, None),
        };
        let scheme = Wildcard::new(&scheme.to_lowercase());
        let numeric = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte == b'*' || byte.is_ascii_digit());
        if !(scheme.matches("http") || scheme.matches("https"))
            || !port.is_none_or(numeric)
            || host.contains(['@', ';', ',', '"', '\'', '“', '”', '‘', '’'])
            // No request carries a fragment.
            || written.contains('#')
        {
            return Err(malformed());
        }
        let host = match Host::parse(host) {
            Ok(host) => host.to_string(),
            Err(_) if host.contains('*') => host.to_lowercase(),
            Err(_) => return Err(malformed()),
        };
        Ok(Self {
            scheme,
            host: Wildcard::new(host.trim_end_matches('.')),
            port: port.map(Wildcard::new),
            path: Wildcard::new(&plain_path(path)),
            query: Wildcard::new(query),
            written,
        })
    }
}

impl From<UrlGlob> for String {
    fn from(glob: UrlGlob) -> Self {
        glob.written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_part_by_part() {
        // The glob, the URL, whether it is admitted, and whether it is denied.
        let cases = [
            ("https://*.example.com/*", "https://a.b.example.com/x/y?z", true, true),
            ("https://*.example.com/*", "https://A.Example.com./", true, true),
            ("https://*.example.com/*", "https://evil.test/.example.com/", false, false),
            ("https://*.example.com/*", "https://a.example.com@evil.test/", false, false),
            ("https://*.example.com/*", "https://evil.test?.example.com/", false, false),
            ("https://*.example.com/*", "http://a.example.com/", false, false),
            ("https://*.example.com/*", "https://a.example.com:8443/", false, true),
            ("example.com", "http://example.com/any", true, true),
            ("https://bücher.example/*", "https://BÜCHER.example/", true, true),
            ("https://h.test/docs/*", "https://h.test//%64ocs/a", true, true),
            ("https://h.test/docs/*", "https://h.test/docs/..%2fadmin", false, true),
            ("https://h.test/docs/*", "https://h.test/docs-old", false, false),
            ("https://h.test/*.pdf", "https://h.test/a/b.pdf", true, true),
            ("http://127.0.0.1:*/v1", "http://[::ffff:7f00:1]:81/v1/", true, true),
            ("*", "http://[::1]:81/", true, true),
        ];
        for (glob, url, admitted, denied) in cases {
            let (parsed, target) = (UrlGlob::try_from(glob.to_owned()).unwrap(), url.parse().unwrap());
            assert_eq!((parsed.admits(&target), parsed.covers(&target)), (admitted, denied), "{glob} on {url}");
        }
    }
}
