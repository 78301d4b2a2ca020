//! Whether a shell command is one program with literal arguments, and so safe to judge by a pattern.

use tree_sitter::{Node, Parser};

/// No pattern is meant for anything longer, and the parser's time stays small.
const LONGEST: usize = 16 << 10;

/// The command's words, if it has no second command, substitution, redirection or assignment.
pub fn simple_command(command: &str) -> Option<Vec<String>> {
    let command = command.trim();
    // The shell joins lines at a backslash before it parses, which the grammar does not.
    if command.len() > LONGEST
        || command.contains("\\\n")
        || command.contains(|c: char| c.is_control() && !"\t\n".contains(c))
    {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(command, None)?;
    let root = tree.root_node();
    let only = root.child(0).filter(|only| root.child_count() == 1 && only.kind() == "command" && !root.has_error())?;
    is_literal(only, command).then(|| shlex::split(command))?
}

fn is_literal(node: Node, source: &str) -> bool {
    let text = &source[node.byte_range()];
    match node.kind() {
        "raw_string" => true,
        // Checked again by character, in case the grammar and the shell disagree.
        "word" | "number" => !text.contains(['$', '`', '\n', ';', '&', '|', '<', '>', '(', ')']),
        "string" => !text.contains(['$', '`']),
        "command" | "command_name" | "concatenation" => {
            let mut cursor = node.walk();
            let mut end = node.start_byte();
            node.children(&mut cursor).all(|child| {
                let gap = &source[std::mem::replace(&mut end, child.end_byte())..child.start_byte()];
                gap.chars().all(|c| c == ' ' || c == '\t') && is_literal(child, source)
            })
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_plain_command_is_simple() {
        assert_eq!(
            simple_command(" git commit -m 'a; $b' \"c | d\" *.rs ").unwrap(),
            ["git", "commit", "-m", "a; $b", "c | d", "*.rs"]
        );
        let others = [
            "git status; rm x",
            "git log | sh",
            "git $(rm x)",
            "git `rm x`",
            "git \"$(rm x)\"",
            "git log > x",
            "git log 2>&1",
            "VAR=x git",
            "git status && rm x",
            "git status & rm x",
            "git status &",
            "git status\nrm x",
            "git <(rm x)",
            "git ${x:=y}",
            "git $x",
            "(git)",
            "git 'open",
            "git # c\nrm x",
            "git <<<x",
            "! git",
            "git $'a'",
            "git $\\\n(rm x)",
            "git\n\\rm x",
            "git status\rrm x",
            "",
        ];
        for command in others {
            assert_eq!(simple_command(command), None, "{command:?}");
        }
    }
}
