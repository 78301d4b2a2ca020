//! The line editor: history, completion of commands, and pastes of several lines.

use std::path::PathBuf;

use reedline::{
    ColumnarMenu, Completer, DefaultPrompt, DefaultPromptSegment, EditCommand, Emacs, FileBackedHistory, KeyCode,
    KeyModifiers, MenuBuilder, Reedline, ReedlineEvent, ReedlineMenu, Signal, Span, Suggestion,
    default_emacs_keybindings,
};

use super::COMMANDS;
use crate::cli::output;
use crate::error::{Code, Result};
use crate::store::local_files;

const MENU: &str = "commands";
const HISTORY_LINES: usize = 1000;

pub struct Editor(Reedline);

/// The custom ones, each with its purpose.
struct Commands(Vec<(String, String)>);

impl Editor {
    pub fn new(history: Option<PathBuf>) -> Self {
        let mut keys = default_emacs_keybindings();
        let complete = ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext]);
        keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, complete);
        keys.add_binding(KeyModifiers::ALT, KeyCode::Enter, ReedlineEvent::Edit(vec![EditCommand::InsertNewline]));
        let mut editor = Reedline::create()
            .use_bracketed_paste(true)
            .with_ansi_colors(output::has_colour())
            .with_highlighter(Box::new(reedline::SimpleMatchHighlighter::default()))
            .with_quick_completions(true)
            .with_menu(ReedlineMenu::EngineCompleter(Box::new(ColumnarMenu::default().with_name(MENU))))
            .with_edit_mode(Box::new(Emacs::new(keys)));
        // Made here, so that it is private from the start.
        let history = history.filter(|file| file.exists() || local_files::create(file, b"").is_ok());
        if let Some(history) = history.and_then(|file| FileBackedHistory::with_file(HISTORY_LINES, file).ok()) {
            editor = editor.with_history(Box::new(history));
        }
        Self(editor)
    }

    pub fn completing(self, custom: Vec<(String, String)>) -> Self {
        Self(self.0.with_completer(Box::new(Commands(custom))))
    }

    /// The next line, which is empty after Ctrl-C; `None` after Ctrl-D.
    pub fn read(&mut self, agent: &str) -> Result<Option<String>> {
        let prompt = DefaultPrompt::new(DefaultPromptSegment::Basic(agent.into()), DefaultPromptSegment::Empty);
        match self
            .0
            .read_line(&prompt)
            .map_err(|error| Code::Io.error(format_args!("cannot read the terminal: {error}")))?
        {
            Signal::Success(line) => Ok(Some(line)),
            Signal::CtrlD => Ok(None),
            _ => Ok(Some(String::new())),
        }
    }

    pub fn save_history(&mut self) {
        self.0.sync_history().unwrap_or_else(|error| tracing::debug!("the history was not saved: {error}"));
    }
}

impl Completer for Commands {
    fn complete(&mut self, line: &str, position: usize) -> reedline::CompletionResult {
        let typed = &line[..position];
        let own = COMMANDS.iter().map(|(name, _, about)| (*name, *about));
        let matching = own
            .chain(self.0.iter().map(|(name, about)| (&**name, &**about)))
            .filter(|(name, ..)| typed.starts_with('/') && name.starts_with(typed));
        let suggestion = |(name, about): (&str, &str)| Suggestion {
            value: name.into(),
            description: Some(about.into()),
            span: Span::new(0, position),
            append_whitespace: true,
            ..Suggestion::default()
        };
        reedline::CompletionResult::fresh(matching.map(suggestion).collect::<Vec<_>>())
    }
}
