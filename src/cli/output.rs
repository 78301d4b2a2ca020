//! Everything that is printed. Data goes to standard output and the rest to standard error, and no
//! control character in it reaches the terminal.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use termimad::crossterm::style::{StyledContent, Stylize};

use crate::deployment::Deployment;
use crate::error::Error;

static COLOUR: AtomicBool = AtomicBool::new(false);

/// A line of data.
macro_rules! say {
    ($($format:tt)*) => { $crate::cli::output::write(&format!("{}\n", $crate::cli::output::printable(&format!($($format)*)))) };
}

/// A line for the person, which a pipe does not get.
macro_rules! note {
    ($($format:tt)*) => { $crate::cli::output::aside(&$crate::cli::output::printable(&format!($($format)*))) };
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints the value as JSON, or has `for_people` print it.
    pub fn show<T: Serialize>(self, value: T, for_people: impl FnOnce(T)) {
        if self.json { json(&value) } else { for_people(value) }
    }

    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        if_none: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) {
        self.show(
            items,
            |items| if items.is_empty() { note!("{if_none}") } else { table(header, items.iter().map(row)) },
        );
    }
}

pub fn choose_colour(deployment: &Deployment) {
    COLOUR.store(
        !deployment.no_color && std::io::stdout().is_terminal() && std::io::stderr().is_terminal(),
        Ordering::Relaxed,
    );
}

pub fn has_colour() -> bool {
    COLOUR.load(Ordering::Relaxed)
}

/// Printable text in a style, where there is colour.
pub fn styled(text: &str, style: fn(String) -> StyledContent<String>) -> String {
    if has_colour() { style(printable(text)).to_string() } else { printable(text) }
}

/// Characters that a terminal would act on: controls, and the marks that reorder text.
fn is_active(character: char) -> bool {
    (character.is_control() && !"\n\t".contains(character))
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text with its control characters written out.
pub fn printable(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"))
}

/// The spelling is JSON's, so JSON keeps its meaning through this.
fn escape(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) { shown += &format!("\\u{:04x}", u32::from(character)) } else { shown.push(character) }
    }
    shown
}

/// Writes text that is already printable. A reader that has gone, like `head`, is no error.
pub fn write(text: &str) {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            aside(&format!("error: cannot write the output: {error}"));
            std::process::exit(1);
        }
        _ => {}
    }
}

/// Writes a line that is already printable to standard error.
pub fn aside(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

pub fn json(value: &impl Serialize) {
    say!("{:#}", crate::text::to_value(value));
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say!("{}", table.trim_fmt());
}

pub fn report(error: &Error) {
    aside(&format!("{} {}", styled("error:", Stylize::red), printable(&error.message)));
    if let Some(hint) = &error.hint {
        aside(&format!("\n{} {}", styled("hint:", Stylize::cyan), printable(hint)));
    }
}

/// Shows that work goes on, if there is a terminal to show it on. It vanishes when dropped.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(doing)
        .with_finish(indicatif::ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

pub fn time(at: jiff::Timestamp) -> String {
    at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}
