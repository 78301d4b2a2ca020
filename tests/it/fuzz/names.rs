//! URL globs, references, patterns of tools, names and signed tokens.

use std::path::{Component, Path};

use muaz::deployment::{Keys, Scope};
use muaz::identity::HubToken;
use muaz::plugins::{check_name, manifest};
use muaz::settings::{BuiltIn, ToolName, UrlGlob};
use muaz::tools::Grant;
use muaz::{secrets, text};
use url::Url;

use super::*;

const URL: &[&str] = &["/", "*", "?", "#", "@", ":", ".", "..", "%2f", "%2e", "[", "]", "://", ":443", "a.test", "A"];

#[test]
fn a_url_glob_keeps_each_part_to_itself() {
    let urls = ["https://x.a.test/docs/b?c=d", "https://u:p@a.test:8443/docs/../e", "http://[::1]:81/%64ocs/"];
    let globs = ["https://*.a.test/docs/*", "a.test", "http://[::1]:*/", "*://*.test:8*/*?c=*"];
    let fixed = UrlGlob::try_from(globs[0].to_owned()).unwrap();
    check(2000, (mutated(&globs, URL), mutated(&urls, URL)), |(glob, url)| {
        let (glob, Ok(url)) = (UrlGlob::try_from(glob), Url::parse(&url)) else { return };
        assert!(!glob.is_ok_and(|glob| glob.admits(&url) && !glob.covers(&url)));
        if fixed.admits(&url) {
            let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
            let parts: Vec<&str> = path.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
            assert!(url.host_str().unwrap().trim_end_matches('.').ends_with(".a.test"));
            assert!(url.scheme() == "https" && url.port().is_none() && parts[0] == "docs" && !parts.contains(&".."));
        }
    });
}

#[test]
fn what_fills_a_reference_is_not_read_again() {
    let tokens = ["${", "}", "$", "{", "A", "env:", ":-", "${A}"];
    check(2000, (soup(&tokens, 10), soup(&tokens, 4)), |(template, value)| {
        assert_eq!(text::fill(&template, "${", "}", |_| Ok(None)).unwrap(), template);
        let fill = |value: &str| text::fill(&template, "${", "}", |_| Ok(Some(value.into()))).unwrap();
        assert_eq!(fill(&value), fill("§").replace('§', &value));
        assert_eq!(secrets::is_literal(&template), fill("§") == template);
        assert!(secrets::names_in(&template).all(|name| template.contains(name) && !name.contains('}')));
    });
}

#[test]
fn only_its_bare_name_grants_the_whole_shell() {
    let lists = ["shell:git * read_file, gh/*", "Bash(git:*, ls) Read WebFetch(domain:a.test)", "shell:cut -d,a {b,c}"];
    let tokens = [",", ":", "(", ")", "*", "{", "}", ":*", "program=", "dir=", "Read", "mcp__", "shell", "Bash"];
    check(1000, mutated(&lists, &tokens), |list| {
        let whole = Ok(Grant::Tool(ToolName::BuiltIn(BuiltIn::Shell)));
        let mut words = list.split(|c: char| c.is_whitespace() || ",)".contains(c));
        assert!(!Grant::parse_each(&list).contains(&whole) || words.any(|word| word == "shell" || word == "Bash"));
    });
}

#[test]
fn a_name_that_is_accepted_is_one_file_of_its_own() {
    let name = || soup(&["a", "A", ".", "..", "/", "%", "%61", "~", "_", "1.", "v", "éééééééééééééééé"], 8);
    let is_one_file = |name: &str| Path::new(name).components().eq([Component::Normal(name.as_ref())]);
    check(2000, (name(), name(), name()), |(start, a, b)| {
        assert!(check_name("plugin", &a).is_err() || is_one_file(&a));
        assert!(manifest::version(&a).is_err() || is_one_file(&a));
        let [Ok(first), Ok(second)] = [&a, &b].map(|end| Scope::try_from(format!("{start}{end}"))) else { return };
        assert!(is_one_file(&first.encoded()) && first.encoded().len() <= 255);
        assert_eq!(first.encoded().eq_ignore_ascii_case(&second.encoded()), a == b);
    });
}

#[test]
fn a_changed_token_is_refused() {
    let keys = Keys { master: Some(Box::new([1; 32]).into()), ..Keys::default() };
    let claims = HubToken { id: "id".into(), role: Default::default(), generation: uuid::Uuid::nil() };
    let token = claims.sign(&keys, &Scope::local(), "2200-01-01T00:00:00Z".parse().unwrap()).unwrap();
    check(1000, mutated(&[&token], &[".", "=", "A", "_", "eyJ"]), |changed| {
        let Ok(header) = format!("Bearer {changed}").parse() else { return };
        let headers = http::HeaderMap::from_iter([(http::header::AUTHORIZATION, header)]);
        let accepted = HubToken::sent(&headers, &keys).is_ok_and(|sent| sent.is_some());
        assert!(if accepted { changed.trim() == token } else { changed != token });
    });
}
