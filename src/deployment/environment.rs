//! A copy of the process's variables, and the reader that turns them into typed values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::PathBuf;

use super::absolute;
use crate::error::{Code, Result};
use crate::redact::Secret;
use crate::text;

#[derive(Clone, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn of_process() -> Self {
        std::env::vars_os().collect()
    }

    /// The value, where the variable is set and not empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Collects every mistake, so that one failed start shows them all. It never quotes a value.
pub(super) struct Reader<'a> {
    environment: &'a Environment,
    mistakes: Vec<String>,
    asked: Vec<String>,
    pub secret_files: Vec<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self { environment, mistakes: Vec::new(), asked: Vec::new(), secret_files: Vec::new() }
    }

    pub fn check<T>(&mut self, name: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|cause| self.mistakes.push(format!("{name}: {cause}"))).ok()
    }

    /// The value, empty or not.
    pub fn raw(&mut self, name: &str) -> Option<&'a str> {
        self.asked.push(name.into());
        let value = self.environment.0.get(OsStr::new(name))?;
        self.check(name, value.to_str().ok_or("is not UTF-8"))
    }

    pub fn parse<T, E: Display>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let value = self.raw(name)?.trim();
        if value.is_empty() { None } else { self.check(name, parse(value)) }
    }

    pub fn path(&mut self, name: &str) -> Option<PathBuf> {
        self.parse(name, |path| absolute(path))
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        self.parse(name, |value| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
            found.map(|(_, choice)| *choice).ok_or_else(|| {
                let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
                format!("must be one of {}", words.join(", "))
            })
        })
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.choice(name, &[("1", true), ("true", true), ("0", false), ("false", false)])
    }

    /// A list, with commas or an item on each line. Set to nothing, it is an empty list rather than unset.
    pub fn list(&mut self, name: &str) -> Option<Vec<String>> {
        let items = self.raw(name)?.split([',', '\n']).map(str::trim);
        Some(items.filter(|item| !item.is_empty()).map(String::from).collect())
    }

    /// A variable that may instead name a file, as `NAME_FILE`.
    pub fn mounted<T, E: Display>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let file_name = format!("{name}_FILE");
        let Some(file) = self.path(&file_name) else { return self.parse(name, parse) };
        self.asked.push(name.into());
        if self.environment.get(name).is_some() {
            return self.check(name, Err(format!("set this or {file_name}, not both")));
        }
        let read = text::read_small(&file).map_err(|error| format!("cannot read {}: {error}", file.display()));
        self.secret_files.push(file);
        let bytes = self.check(&file_name, read)?;
        match text::decode(&bytes).trim() {
            "" => self.check(&file_name, Err("the file is empty")),
            value => self.check(&file_name, parse(value)),
        }
    }

    /// Variables that mean nothing apart. One that is forgotten must not quietly turn the others off.
    pub fn together(&mut self, names: &[&str]) {
        let environment = self.environment;
        let is_set = |name: &str| environment.get(name).or(environment.get(&format!("{name}_FILE"))).is_some();
        if let Some(set) = names.iter().find(|name| is_set(name)) {
            let missing = names.iter().filter(|name| !is_set(name));
            self.mistakes.extend(missing.map(|name| format!("{name}: must be set, as {set} is")));
        }
    }

    /// The first of these that is set, as given or in lower case.
    pub fn proxy(&self, names: &[&str]) -> Option<Secret> {
        let get = |name: &&str| self.environment.get(&name.to_lowercase()).or(self.environment.get(name));
        let value = names.iter().find_map(get)?;
        Some(if value.contains("://") { Secret::url(value) } else { Secret::url(format!("http://{value}")) })
    }

    pub fn finish(mut self) -> Result<()> {
        // A misspelt pin would pin nothing. Other unknown names pass: Kubernetes sets MUAZ_PORT and the like.
        let names = self.environment.0.keys().filter_map(|name| name.to_str().filter(|name| name.starts_with("MUAZ_")));
        for name in names.filter(|name| !self.asked.iter().any(|known| known == name)) {
            let is_near = |known: &&String| strsim::damerau_levenshtein(name, known) <= known.len() / 9;
            self.mistakes.extend(self.asked.iter().find(is_near).map(|known| format!("{name}: did you mean {known}?")));
        }
        if self.mistakes.is_empty() { Ok(()) } else { Err(Code::InvalidEnvironment.error(self.mistakes.join("\n"))) }
    }
}
