//! What a form sends, and how it is answered.

use std::fmt::Display;
use std::str::FromStr;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::show;
use crate::error::{Code, Error, Result};
use crate::gateway::request::JsonBody;
use crate::manage::Replacing;

pub type Answer = Result<Done, Refusal>;

/// A form's names and values, in order. A locked field is not among them.
pub struct Input(Vec<(String, String)>);

/// What the page does next. With none of `to`, `output` and `choices`, it reads its content again.
#[derive(Default, Serialize)]
pub struct Done {
    /// An address, from the gateway's root.
    to: Option<String>,
    /// HTML, shown for a moment.
    notice: Option<String>,
    /// The notice is bad news.
    failed: bool,
    /// HTML, shown in a dialog.
    dialog: Option<String>,
    /// HTML, shown under the form.
    output: Option<String>,
    /// Offered in the form's field that has suggestions.
    choices: Option<Vec<String>>,
}

/// Without a field of its own, it is shown beside the one whose name the message quotes.
pub struct Refusal {
    error: Error,
    field: Option<String>,
}

pub trait Beside<T> {
    fn beside(self, field: &str) -> Result<T, Refusal>;
}

impl<S: Sync> FromRequest<S> for Input {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        Ok(Self(JsonBody::read(request, true).await?.0))
    }
}

impl Input {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// As it was typed.
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// As it was typed, if the person changed it. Saving only such fields undoes nothing that was saved while the page
    /// was open, and keeps what a field cannot show.
    pub fn edited(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|_| self.all("untouched").all(|untouched| untouched != name))
    }

    /// A whole file, with the line ends that it had.
    pub fn file(&self, name: &str) -> String {
        let typed = self.raw(name).unwrap_or_default();
        if self.is_on("crlf") { typed.replace('\n', "\r\n") } else { typed.into() }
    }

    /// What the form showed, and so may replace.
    pub fn replacing(&self) -> Replacing {
        let unsaved = if self.is_on("copy") { Replacing::Original } else { Replacing::Nothing };
        self.optional("version").map_or(unsaved, Replacing::Version)
    }

    pub fn text(&self, name: &str) -> &str {
        self.raw(name).unwrap_or_default().trim()
    }

    pub fn optional(&self, name: &str) -> Option<String> {
        Some(self.text(name)).filter(|text| !text.is_empty()).map(String::from)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    /// The switches that were changed and whose names have this prefix, less the prefix, each with whether it is on.
    pub fn switched(&self, prefix: &str) -> impl Iterator<Item = (&str, bool)> {
        let untouched: std::collections::HashSet<&str> = self.all("untouched").collect();
        let changed = self.0.iter().filter(move |(name, _)| !untouched.contains(&**name));
        changed.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value == "true")))
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.text(name).lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let refuse = |_| Error::invalid("this is not a number that the setting can have");
        self.optional(name).map(|text| text.parse().map_err(refuse)).transpose().beside(name)
    }

    /// One of an enum's variants, as files spell it.
    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.optional(name).map(|text| T::deserialize(json!(text)).map_err(Error::invalid)).transpose().beside(name)
    }

    /// Lines such as `NAME=value`. A refusal does not quote the line, which may be a key.
    pub fn pairs(&self, name: &str, separator: char) -> Result<IndexMap<String, String>, Refusal> {
        let pair = |(line, number): (&str, usize)| match line.split_once(separator) {
            Some((key, value)) => Ok((key.trim().into(), value.trim().into())),
            None => Err(Error::invalid(format_args!("line {number} has no `{separator}` after a name"))),
        };
        let lines = self.raw(name).unwrap_or_default().lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        lines.map(pair).collect::<Result<_>>().beside(name)
    }
}

impl Done {
    pub fn saying(notice: impl Display) -> Self {
        Self { notice: Some(show::prose(notice).0), ..Self::default() }
    }

    pub fn regretting(error: &Error) -> Self {
        Self { notice: Some(show::problem(error).0), failed: true, ..Self::default() }
    }

    pub fn revealing(dialog: String) -> Self {
        Self { dialog: Some(dialog), ..Self::default() }
    }

    pub fn showing(output: String) -> Self {
        Self { output: Some(output), ..Self::default() }
    }

    pub fn offering(self, choices: Vec<String>) -> Self {
        Self { choices: Some(choices), ..self }
    }

    pub fn then(self, to: impl Display) -> Self {
        Self { to: Some(to.to_string()), ..self }
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Json(self).into_response()
    }
}

impl Refusal {
    /// From saving something under a name that must be free.
    pub fn of_new(error: Error) -> Self {
        Self::blaming(error, |error| (error.code == Code::AlreadyExists).then_some("name"))
    }

    pub fn or_beside(self, field: &str) -> Self {
        Self { field: self.field.or_else(|| Some(field.into())), ..self }
    }

    /// Puts it beside the field that `blame` names for its error.
    pub fn blaming(error: Error, blame: impl FnOnce(&Error) -> Option<&'static str>) -> Self {
        Self { field: blame(&error).map(String::from), error }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, field: None }
    }
}

impl<T> Beside<T> for Result<T> {
    fn beside(self, field: &str) -> Result<T, Refusal> {
        self.map_err(|error| Refusal { error, field: Some(field.into()) })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self { error, field } = self;
        let message = error.to_string();
        // A form is no file. A mistake that has a line is in one, and keeps its name.
        let cause = message.split_once(".yaml: ").filter(|(file, _)| !file.contains(' '));
        let html = show::problem(cause.map_or(&*message, |(_, cause)| cause)).0;
        let body = Json(json!({"error": {"code": error.code, "message": message, "html": html, "field": field}}));
        (error.clone().into_response().status(), axum::Extension(error), body).into_response()
    }
}
