//! What the highlighter knows of each language.

pub const CONSTANTS: &str = "true false null nil True False None NULL nullptr undefined";

#[derive(Clone, Debug)]
pub struct Language {
    /// What a code block may call it.
    pub names: &'static str,
    pub family: Family,
    pub line_comments: &'static [&'static str],
    pub block_comment: Option<(&'static str, &'static str)>,
    pub quotes: &'static [&'static str],
    /// Those whose strings may go over a line's end.
    pub long_quotes: &'static [&'static str],
    pub keywords: &'static str,
    pub caseless: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Code,
    Shell,
    /// Keys and values.
    Data,
    Markup,
    Diff,
}

const LIKE_C: Language = Language {
    names: "",
    family: Family::Code,
    line_comments: &["//"],
    block_comment: Some(("/*", "*/")),
    quotes: &["\"", "'"],
    long_quotes: &["\"\"\""],
    keywords: "",
    caseless: false,
};
const SCRIPT: Language =
    Language { line_comments: &["#"], block_comment: None, long_quotes: &["\"\"\"", "'''"], ..LIKE_C };

pub const ALL: &[Language] = &[
    Language {
        names: "python py python3",
        keywords: "and as assert async await break case class continue def del elif else except finally for from global \
                   if import in is lambda match nonlocal not or pass raise return self try while with yield",
        ..SCRIPT
    },
    Language {
        names: "javascript js jsx mjs cjs typescript ts tsx",
        long_quotes: &["`"],
        keywords: "abstract as async await break case catch class const continue declare default delete do else enum \
                   export extends finally for from function if implements import in instanceof interface keyof let new of \
                   private protected public readonly return satisfies static super switch this throw try type typeof var \
                   void while yield",
        ..LIKE_C
    },
    Language {
        names: "rust rs",
        quotes: &[],
        long_quotes: &["\""],
        keywords: "as async await break const continue crate dyn else enum extern fn for if impl in let loop match mod \
                   move mut pub ref return self static struct super trait type unsafe use where while",
        ..LIKE_C
    },
    Language {
        names: "go golang",
        long_quotes: &["`"],
        keywords: "break case chan const continue default defer else fallthrough for func go goto if import interface map \
                   package range return select struct switch type var",
        ..LIKE_C
    },
    Language {
        names: "c h cpp c++ cc hpp objc cuda",
        keywords: "auto bool break case catch char class const constexpr continue default define delete do double else \
                   endif enum extern float for goto if ifdef ifndef include inline int long namespace new operator override \
                   private protected public return short signed sizeof static struct switch template this throw try typedef \
                   typename union unsigned using virtual void volatile while",
        ..LIKE_C
    },
    Language {
        names: "java csharp cs c# dart groovy",
        keywords: "abstract async await bool boolean break byte case catch char class const continue default do double \
                   else enum extends final finally float for foreach if implements import in instanceof int interface \
                   internal long namespace new override package private protected public readonly record return sealed \
                   static string struct super switch this throw throws try using var virtual void while",
        ..LIKE_C
    },
    Language {
        names: "kotlin kt swift scala",
        keywords: "as async await break case catch class companion continue def default defer do else enum extends \
                   extension finally for fun func guard if import in init interface is let match new object override \
                   package private protocol public return sealed self static struct super suspend switch this throw throws \
                   trait try val var when where while",
        ..LIKE_C
    },
    Language {
        names: "php",
        line_comments: &["//", "#"],
        keywords: "abstract as break case catch class const continue default do echo else elseif extends final finally fn \
                   for foreach function if implements interface match namespace new private protected public return static \
                   switch throw trait try use while",
        ..LIKE_C
    },
    Language {
        names: "ruby rb elixir ex",
        keywords: "alias and begin break case class cond def defmodule defp do else elsif end ensure fn for if import in \
                   module next not or raise require rescue return self then unless until use when while with yield",
        ..SCRIPT
    },
    Language {
        names: "r julia perl",
        keywords: "begin break else elseif elsif end for foreach function if in my next repeat return struct sub use using \
                   while",
        ..SCRIPT
    },
    Language {
        names: "lua",
        line_comments: &["--"],
        block_comment: Some(("--[[", "]]")),
        keywords: "and break do else elseif end for function goto if in local not or repeat return then until while",
        ..LIKE_C
    },
    Language {
        names: "sql postgresql postgres mysql sqlite",
        line_comments: &["--"],
        caseless: true,
        keywords: "add all alter and as asc begin between by case check column commit constraint create default delete \
                   desc distinct drop else end exists foreign from group having if in index inner insert into is join key \
                   left like limit not offset on or order outer over partition primary references returning right rollback \
                   select set table then union unique update using values view when where with",
        ..LIKE_C
    },
    Language {
        names: "bash sh shell zsh fish console powershell make makefile",
        family: Family::Shell,
        long_quotes: &["\""],
        keywords: "case do done elif else esac export fi for function if in local return then until while",
        ..SCRIPT
    },
    Language {
        names: "dockerfile docker",
        family: Family::Shell,
        keywords: "ADD ARG AS CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL RUN USER VOLUME WORKDIR",
        ..SCRIPT
    },
    Language { names: "json jsonc json5 jsonl", family: Family::Data, ..LIKE_C },
    Language { names: "yaml yml toml ini env hcl terraform graphql nginx", family: Family::Data, ..SCRIPT },
    Language { names: "css scss less", family: Family::Data, line_comments: &[], ..LIKE_C },
    Language {
        names: "html xml svg vue svelte",
        family: Family::Markup,
        line_comments: &[],
        block_comment: Some(("<!--", "-->")),
        ..LIKE_C
    },
    Language { names: "diff patch", family: Family::Diff, ..LIKE_C },
];

impl Language {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|language| language.names.split(' ').any(|own| own == name))
    }
}
