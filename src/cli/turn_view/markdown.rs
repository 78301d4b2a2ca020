//! Markdown as it streams: each line is shown raw while it is written, and styled once it is whole.

use termimad::MadSkin;
use termimad::crossterm::style::{Color, Stylize};
use unicode_width::UnicodeWidthStr;

use crate::cli::output::{self, printable};

#[derive(Default)]
pub struct Markdown {
    /// The unfinished line, as it stands on the screen.
    line: String,
    in_code: bool,
}

impl Markdown {
    pub fn push(&mut self, text: &str) {
        for piece in printable(text).replace('\t', "    ").split_inclusive('\n') {
            let content = piece.trim_end_matches('\n');
            output::write(content);
            self.line.push_str(content);
            if piece.ends_with('\n') {
                self.end_line();
            }
        }
    }

    pub fn finish(&mut self) {
        if !self.line.is_empty() {
            self.end_line();
        }
        self.in_code = false;
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let fence = line.trim_start().starts_with("```");
        self.in_code ^= fence;
        let (columns, rows) = termimad::terminal_size();
        let wrapped = line.width().saturating_sub(1) / usize::from(columns.max(1));
        // A table's rows cannot be lined up one at a time, and what has scrolled away cannot be redrawn.
        if !output::has_colour() || line.is_empty() || line.starts_with('|') || wrapped >= usize::from(rows) {
            return output::write("\n");
        }
        let styled = match (fence, self.in_code) {
            (true, _) => format!("{}\n", line.dim()),
            (_, true) => format!("{}\n", line.cyan()),
            _ if line.starts_with([' ']) => format!("{}\n", skin().inline(&line)),
            _ => skin().text(&line, Some(columns.into())).to_string(),
        };
        let up = if wrapped > 0 { format!("\x1b[{wrapped}A") } else { String::new() };
        output::write(&format!("\r{up}\x1b[J{styled}"));
    }
}

/// No backgrounds, so that it suits a light terminal and a dark one.
fn skin() -> MadSkin {
    let mut skin = MadSkin { inline_code: termimad::CompoundStyle::with_fg(Color::Cyan), ..MadSkin::default() };
    skin.headers.iter_mut().for_each(|header| header.align = termimad::Alignment::Left);
    skin
}
