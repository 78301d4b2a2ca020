//! Questions for the person at the terminal.

use std::io::{IsTerminal, Read};

use inquire::ui::RenderConfig;
use inquire::{InquireError, Password, PasswordDisplayMode, Select, Text};

use super::output::{self, printable};
use crate::error::{Code, Error, IoContext, Result, blocking};
use crate::text;

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Questions go through the terminal itself, so they can be asked even when the input is piped.
pub fn can_ask() -> bool {
    std::io::stderr().is_terminal() && std::fs::File::open("/dev/tty").is_ok()
}

/// `otherwise` says what a script should do instead.
pub fn need_terminal(otherwise: &str) -> Result<()> {
    if has_terminal() { Ok(()) } else { Err(Error::invalid("this needs a terminal").hint(otherwise)) }
}

pub fn line(question: &str, initial: &str) -> Result<String> {
    let (question, initial) = (printable(question), printable(initial));
    answer(|| Text::new(&question).with_initial_value(&initial).prompt()).map(|line| line.trim().into())
}

/// What was given, or else what the person answers if this `asks`.
pub fn fill(given: Option<String>, asks: bool, question: &str) -> Result<String> {
    given.map_or_else(|| if asks { line(question, "") } else { Ok(String::new()) }, Ok)
}

/// A secret's value, from a hidden prompt or standard input.
pub fn secret(name: &str) -> Result<String> {
    let typed = if has_terminal() { hidden(&format!("Value of {name}"))? } else { piped(1 << 20)? };
    Ok(typed.trim_end_matches(['\r', '\n']).into())
}

/// The words of the command line, and then whatever is piped in.
pub async fn message(words: &[String]) -> Result<String> {
    let mut input = String::new();
    if !std::io::stdin().is_terminal() {
        let mut reading = std::pin::pin!(blocking(|| piped(text::MAX_MESSAGE_BYTES)));
        input = match tokio::time::timeout(std::time::Duration::from_secs(3), &mut reading).await {
            Ok(read) => read?,
            Err(_) => {
                note!("Waiting for standard input to end. If there is none, add </dev/null.");
                reading.await?
            }
        };
    }
    Ok(format!("{}\n\n{input}", words.join(" ")).trim_matches(['\r', '\n']).into())
}

pub fn hidden(question: &str) -> Result<String> {
    answer(|| Password::new(question).without_confirmation().with_display_mode(PasswordDisplayMode::Masked).prompt())
}

/// The index of the option chosen.
pub fn choose(question: &str, options: impl IntoIterator<Item = impl AsRef<str>>) -> Result<usize> {
    let (question, options) =
        (printable(question), options.into_iter().map(|option| printable(option.as_ref())).collect());
    answer(|| Select::new(&question, options).with_page_size(12).raw_prompt()).map(|chosen| chosen.index)
}

/// Discards what was typed ahead, so that a stray Enter answers nothing.
pub fn forget_typing() {
    let _ = rustix::termios::tcflush(std::io::stderr(), rustix::termios::QueueSelector::IFlush);
}

/// Standard input, to its end.
pub fn piped(limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes).at("read", "standard input")?;
    if bytes.len() > limit {
        return Err(Code::TooLarge.error(format_args!("standard input is over the limit of {} KiB", limit >> 10)));
    }
    Ok(text::decode(&bytes).into())
}

fn answer<T>(ask: impl FnOnce() -> Result<T, InquireError>) -> Result<T> {
    inquire::set_global_render_config(if output::has_colour() {
        RenderConfig::default_colored()
    } else {
        RenderConfig::empty()
    });
    ask().map_err(|error| match error {
        InquireError::OperationCanceled | InquireError::OperationInterrupted => Error::invalid("cancelled"),
        error => Code::Io.error(error),
    })
}
