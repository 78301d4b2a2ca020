//! Markdown as it streams: each line is shown raw while it is written, and styled once it is whole.

use pulldown_cmark::{Event, Parser, Tag};
use termimad::MadSkin;
use termimad::crossterm::style::{Color, Stylize};
use unicode_width::UnicodeWidthStr;

use crate::cli::output::{self, printable};

#[derive(Default)]
pub struct Markdown {
    /// The unfinished line, as it stands on the screen.
    line: String,
    /// The marks that opened the block of code that it is in.
    fence: Option<String>,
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
        self.fence = None;
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let is_fence = self.take_fence(line.trim());
        let (columns, rows) = termimad::terminal_size();
        let wrapped = line.width().saturating_sub(1) / usize::from(columns.max(1));
        // A table's rows cannot be lined up one at a time, and what has scrolled away cannot be redrawn.
        if !output::has_colour() || line.is_empty() || line.starts_with('|') || wrapped >= usize::from(rows) {
            return output::write("\n");
        }
        let styled = match &self.fence {
            _ if is_fence => format!("{}\n", line.dim()),
            Some(_) => format!("{}\n", line.cyan()),
            None => {
                let styled = match line.starts_with(' ') {
                    true => format!("{}\n", skin().inline(&line)),
                    false => skin().text(&line, Some(columns.into())).to_string(),
                };
                if !drops_only_markup(&line, &styled) {
                    return output::write("\n");
                }
                styled
            }
        };
        let up = if wrapped > 0 { format!("\x1b[{wrapped}A") } else { String::new() };
        output::write(&format!("\r{up}\x1b[J{styled}"));
    }

    /// Tells whether the line opens or closes a block of code.
    fn take_fence(&mut self, line: &str) -> bool {
        let (marks, rest) = line.split_at(line.len() - line.trim_start_matches(['`', '~']).len());
        match &self.fence {
            None if marks.len() >= 3 && !rest.contains('`') => self.fence = Some(marks.into()),
            Some(opening) if marks.starts_with(opening.as_str()) && rest.is_empty() => self.fence = None,
            _ => return false,
        }
        true
    }
}

/// termimad takes every star for emphasis, which would show `rm *.o *.a` as `rm .o .a`.
fn drops_only_markup(line: &str, styled: &str) -> bool {
    let (text, bullet) = (line.trim_start(), usize::from(line.starts_with("* ")));
    let opens = |at: usize| {
        text[at..].starts_with('*') && !text[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || "/.".contains(c))
    };
    let stars = Parser::new(text).into_offset_iter().map(|(event, range)| match event {
        Event::Start(Tag::Emphasis) if opens(range.start) => 2,
        Event::Start(Tag::Strong) if opens(range.start) => 4,
        _ => 0,
    });
    let dropped = |mark: char| line.matches(mark).count().saturating_sub(styled.matches(mark).count());
    dropped('*') <= bullet + stars.sum::<usize>() && dropped('~') == 0 && dropped('\\') == 0
}

/// No backgrounds, so that it suits a light terminal and a dark one.
fn skin() -> MadSkin {
    let mut skin = MadSkin { inline_code: termimad::CompoundStyle::with_fg(Color::Cyan), ..MadSkin::default() };
    skin.headers.iter_mut().for_each(|header| header.align = termimad::Alignment::Left);
    skin
}
