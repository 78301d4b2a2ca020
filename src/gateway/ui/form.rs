//! Forms, described in code and drawn by one template, so that all of them look and behave alike.

use std::fmt::Display;

use askama::Template;

use super::page::{Visit, render};
use crate::error::Result;
use crate::manage::Replacing;

#[derive(Template)]
#[template(path = "form.html")]
pub struct Form {
    action: String,
    hidden: Vec<(&'static str, String)>,
    groups: Vec<Group>,
    /// Each is sent as `button`, with its label. The first is the usual one.
    buttons: Vec<(&'static str, &'static str)>,
}

#[derive(Default)]
pub struct Group {
    pub title: String,
    pub help: String,
    pub folded: bool,
    pub fields: Vec<Field>,
}

#[derive(Default, Template)]
#[template(path = "field.html")]
pub struct Field {
    name: String,
    label: String,
    control: Control,
    value: String,
    help: String,
    placeholder: String,
    /// Values with their labels. A text field offers them as suggestions.
    choices: Vec<(String, String)>,
    /// What the deployment fixes, and by what.
    pin: String,
    locked: bool,
    required: bool,
    code: bool,
    focused: bool,
    /// `name=value`: it is shown and sent only while another field has that value.
    when: &'static str,
    /// Finer settings, folded under it.
    more: Option<Group>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Control {
    #[default]
    Text,
    Suggesting,
    Secret,
    Number,
    Area(usize),
    Select,
    Switch,
    Segments,
}

impl Form {
    pub fn new(v: &Visit, action: &str, button: &'static str) -> Self {
        let action = format!("{}{action}", v.base);
        Self { action, hidden: Vec::new(), groups: Vec::new(), buttons: vec![("", button)] }
    }

    pub fn hidden(mut self, name: &'static str, value: impl Display) -> Self {
        self.hidden.push((name, value.to_string()));
        self
    }

    /// Has the form say what it may replace, for `Input::replacing`.
    pub fn replacing(self, replacing: Replacing) -> Self {
        match replacing {
            Replacing::Version(version) => self.hidden("version", version),
            other => self.hidden("copy", other == Replacing::Original),
        }
    }

    /// Has the form remember a file's line ends, which a browser's field does not keep, for `Input::file`.
    pub fn line_ends_of(self, file: &str) -> Self {
        self.hidden("crlf", file.contains("\r\n"))
    }

    pub fn group(mut self, title: &str, help: impl Display, fields: impl IntoIterator<Item = Field>) -> Self {
        let (title, help, fields) = (title.into(), help.to_string(), fields.into_iter().collect());
        self.groups.push(Group { title, help, folded: false, fields });
        self
    }

    pub fn folded(mut self, title: &str, fields: impl IntoIterator<Item = Field>) -> Self {
        self.groups.push(Group { folded: true, ..Group::new(title, fields) });
        self
    }

    pub fn button(mut self, value: &'static str, label: &'static str) -> Self {
        self.buttons.push((value, label));
        self
    }

    pub fn html(&self) -> Result<String> {
        render(self)
    }
}

impl Group {
    pub fn new(title: impl Display, fields: impl IntoIterator<Item = Field>) -> Self {
        Self { title: title.to_string(), fields: fields.into_iter().collect(), ..Self::default() }
    }
}

impl Field {
    pub fn text(name: impl Display, label: impl Display) -> Self {
        Self { name: name.to_string(), label: label.to_string(), ..Self::default() }
    }

    /// It is never given a value.
    pub fn secret(name: impl Display, label: impl Display) -> Self {
        Self { control: Control::Secret, ..Self::text(name, label) }
    }

    pub fn number(name: impl Display, label: impl Display) -> Self {
        Self { control: Control::Number, ..Self::text(name, label) }
    }

    pub fn area(name: impl Display, label: impl Display, rows: usize) -> Self {
        Self { control: Control::Area(rows), ..Self::text(name, label) }
    }

    pub fn switch(name: impl Display, label: impl Display) -> Self {
        Self { control: Control::Switch, ..Self::text(name, label) }
    }

    pub fn select(
        name: impl Display,
        label: impl Display,
        choices: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> Self {
        let choices = choices.into_iter().map(|(value, label)| (value.to_string(), label.to_string())).collect();
        Self { control: Control::Select, choices, ..Self::text(name, label) }
    }

    /// Has a select show all its choices, side by side.
    pub fn spread(self) -> Self {
        Self { control: Control::Segments, ..self }
    }

    /// Has a text field offer what the form's answer suggests.
    pub fn suggesting(self) -> Self {
        Self { control: Control::Suggesting, ..self }
    }

    /// A value that is not among the choices becomes one, so that saving the form does not change it unasked.
    pub fn value(mut self, value: impl Display) -> Self {
        self.value = value.to_string();
        if !self.choices.is_empty() && self.choices.iter().all(|(own, _)| *own != self.value) {
            self.choices.push((self.value.clone(), self.value.clone()));
        }
        self
    }

    pub fn maybe(self, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, Self::value)
    }

    pub fn help(self, help: impl Display) -> Self {
        Self { help: help.to_string(), ..self }
    }

    pub fn placeholder(self, placeholder: impl Display) -> Self {
        Self { placeholder: placeholder.to_string(), ..self }
    }

    pub fn pin(self, pin: impl Display) -> Self {
        Self { pin: pin.to_string(), ..self }
    }

    pub fn locked(self, locked: bool) -> Self {
        Self { locked, ..self }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn code(self) -> Self {
        Self { code: true, ..self }
    }

    pub fn focused(self, focused: bool) -> Self {
        Self { focused, ..self }
    }

    pub fn when(self, when: &'static str) -> Self {
        Self { when, ..self }
    }

    pub fn more(self, more: Group) -> Self {
        Self { more: Some(more).filter(|more| !more.fields.is_empty()), ..self }
    }

    fn id(&self) -> String {
        format!("field-{}", super::show::encoded(&self.name))
    }

    fn is_inline(&self) -> bool {
        matches!(self.control, Control::Switch | Control::Segments)
    }

    fn has(&self, value: &str) -> bool {
        self.value == value
    }
}
