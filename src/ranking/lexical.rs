//! The `lexical` ranker: BM25F over server, name, description and parameters.
//!
//! Scores are scaled so that a word which only one tool has is worth at most 1, whatever the size of the catalog.
//! That is what lets the thresholds be fixed numbers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use serde_json::Value;

use super::{CANDIDATES, Doc, Ranking, Verdict};
use crate::text::head;

/// Server, name, description, parameters.
const FIELD_WEIGHTS: [f32; 4] = [2.0, 2.0, 1.0, 0.3];
const K1: f32 = 1.2;
const B: f32 = 0.5;
/// A handful of tools says little about which words are common, so rarity is judged as if among this many.
const FEWEST_TOOLS: usize = 20;
/// What a synonym, or a longer or shorter form of a word, is worth beside the word itself.
const RELATED: f32 = 0.7;
const SHORTEST_PREFIX: usize = 4;
/// The most that the context is worth beside the task.
pub(super) const CONTEXT: f32 = 0.25;
/// Below this score nothing matches. It is about one rare word in a description.
const FLOOR: f32 = 0.45;
/// A short task of common words cannot reach `FLOOR`, so this share of its own highest score will do.
const FLOOR_SHARE: f32 = 0.25;
/// The lead over the runner-up that makes a clear choice.
const LEAD: f32 = 0.35;

// Bounds on the work that one task or tool can cause.
const TEXT_CHARS: usize = 4000;
const WORD_CHARS: usize = 40;
const SCHEMA_DEPTH: usize = 4;

/// Words that tool authors and their users swap freely.
const SYNONYMS: &[&str] = &[
    "create make add new generate",
    "delete remove erase drop clear",
    "update edit modify change alter",
    "get fetch retrieve obtain read show display view",
    "search find lookup look query locate",
    "list enumerate",
    "write save store",
    "run execute launch start",
    "stop kill terminate cancel",
    "calculate compute",
    "convert transform",
    "buy purchase",
    "book reserve",
    "directory folder",
    "file document",
    "image picture photo",
    "repository repo",
    "database db",
    "url link website webpage",
    "email mail",
    "movie film",
    "song music",
    "information info detail",
];

/// Grammar and courtesy, which say nothing about the tool wanted.
const FILLER: &str = "the a an this that these those some any such \
    i me my mine myself we us our you your he him his she her it its they them their \
    am is are was were be been being do does did have has had can could may might must shall should will would \
    and or but if so as than then also just very of to in on at by for from with into about \
    what which who whom whose when where why how there here \
    please kindly help want need like hi hello hey thanks thank s t d m ll re ve";

static FILLER_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| FILLER.split(' ').collect());
static SYNONYM_TERMS: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| SYNONYMS.iter().map(|row| terms(row)).collect());

/// An inverted index of one catalog. Every weight is worked out here, so a query only adds.
pub struct Index {
    tools: usize,
    postings: BTreeMap<String, Vec<(usize, f32)>>,
}

impl Index {
    pub fn new(docs: &[Doc]) -> Self {
        let fields: Vec<_> = docs.iter().map(fields).collect();
        let mean_lengths: [f32; 4] = std::array::from_fn(|field| {
            fields.iter().map(|tool| tool[field].len()).sum::<usize>() as f32 / docs.len() as f32
        });
        let mut postings: HashMap<String, Vec<(usize, f32)>> = HashMap::new();
        for (tool, fields) in fields.into_iter().enumerate() {
            for (field, terms) in fields.into_iter().enumerate() {
                let weight = FIELD_WEIGHTS[field] / (1.0 - B + B * terms.len() as f32 / mean_lengths[field]);
                for term in terms {
                    let posting = postings.entry(term).or_default();
                    match posting.last_mut() {
                        Some((last, frequency)) if *last == tool => *frequency += weight,
                        _ => posting.push((tool, weight)),
                    }
                }
            }
        }
        for posting in postings.values_mut() {
            let rarity = rarity(posting.len(), docs.len());
            for (_, weight) in posting {
                *weight = rarity * *weight / (*weight + K1);
            }
        }
        Self { tools: docs.len(), postings: postings.into_iter().collect() }
    }

    pub fn rank(&self, task: &str, context: &str) -> Ranking {
        let highest: f32 = distinct_terms(task).iter().map(|term| rarity(self.holders(term), self.tools)).sum();
        let floor = if highest > 0.0 { FLOOR.min(FLOOR_SHARE * highest) } else { FLOOR };
        judge(&self.scores(task, context), floor, LEAD)
    }

    /// Each tool's score, in the order of the docs.
    pub(super) fn scores(&self, task: &str, context: &str) -> Vec<f32> {
        let task = distinct_terms(task);
        let mut context = distinct_terms(context);
        context.retain(|term| task.binary_search(term).is_err());
        // A long context must not outweigh the task by its number of words.
        let context_weight = CONTEXT * (task.len().max(1) as f32 / context.len().max(1) as f32).min(1.0);
        let weighted = task.iter().map(|term| (term, 1.0)).chain(context.iter().map(|term| (term, context_weight)));

        let mut scores = vec![0.0; self.tools];
        // A term counts once for a tool, in its best form: the last term to reach each tool, and what it gave.
        let mut credits = vec![(0, 0.0); self.tools];
        for (turn, (term, weight)) in weighted.enumerate() {
            let exact = self.postings.get(term).map(|posting| (posting, weight));
            for (posting, weight) in exact.into_iter().chain(self.related(term).map(|other| (other, weight * RELATED)))
            {
                for &(tool, score) in posting {
                    let given = if credits[tool].0 == turn { credits[tool].1 } else { 0.0 };
                    let best = f32::max(given, weight * score);
                    scores[tool] += best - given;
                    credits[tool] = (turn, best);
                }
            }
        }
        scores
    }

    /// How many tools hold a term, or failing that its commonest relative. An unknown term counts as a rare one.
    fn holders(&self, term: &str) -> usize {
        self.postings.get(term).map(Vec::len).or_else(|| self.related(term).map(Vec::len).max()).unwrap_or(1)
    }

    /// The postings of a term's synonyms, and of the terms that begin it or that it begins ("config", "configur").
    fn related<'a>(&'a self, term: &'a str) -> impl Iterator<Item = &'a Vec<(usize, f32)>> {
        let synonyms = SYNONYM_TERMS.iter().filter(move |row| row.iter().any(|other| other == term)).flatten();
        let shorter = term.char_indices().skip(SHORTEST_PREFIX).map(|(end, _)| &term[..end]);
        let long_enough = term.chars().count() >= SHORTEST_PREFIX;
        let after = self.postings.range::<str, _>((Bound::Excluded(term), Bound::Unbounded));
        let longer = after.take_while(move |(other, _)| long_enough && other.starts_with(term));
        let others = synonyms.map(String::as_str).filter(move |other| *other != term).chain(shorter);
        others.filter_map(|other| self.postings.get(other)).chain(longer.map(|(_, posting)| posting))
    }
}

/// The best tools and how sure that is. A tie goes to the earlier tool.
pub(super) fn judge(scores: &[f32], floor: f32, lead: f32) -> Ranking {
    let mut best: Vec<usize> = Vec::with_capacity(CANDIDATES + 1);
    let mut to_beat = 0.0;
    for (tool, &score) in scores.iter().enumerate() {
        if score > to_beat {
            best.insert(best.partition_point(|&other| scores[other] >= score), tool);
            best.truncate(CANDIDATES);
            to_beat = best.get(CANDIDATES - 1).map_or(0.0, |&last| scores[last]);
        }
    }
    let score = |place: usize| best.get(place).map_or(0.0, |&tool| scores[tool]);
    if best.is_empty() || score(0) < floor {
        return Ranking { verdict: Verdict::NoMatch, best: Vec::new() };
    }
    // A tool that barely matches is no clear choice just because it has no rival.
    let clear = score(0) - score(1).max(floor) >= lead;
    Ranking { verdict: if clear { Verdict::Selected } else { Verdict::Shortlist }, best }
}

/// Inverse document frequency, as a share of that of a term which only one tool holds.
fn rarity(holders: usize, tools: usize) -> f32 {
    let idf = |holders: usize| ((tools.max(FEWEST_TOOLS) + 1) as f32 / (holders as f32 + 0.5)).ln();
    idf(holders) / idf(1)
}

fn fields(doc: &Doc) -> [Vec<String>; 4] {
    let mut parameters = Vec::new();
    parameter_terms(doc.schema, SCHEMA_DEPTH, &mut parameters);
    [terms(doc.server), terms(doc.name), terms(doc.description), parameters]
}

/// The names, descriptions and allowed values of parameters, nested ones too.
fn parameter_terms(schema: &Value, depth: usize, found: &mut Vec<String>) {
    let Some(depth) = depth.checked_sub(1) else { return };
    for (name, parameter) in parameters(schema) {
        found.extend(terms(name));
        for part in [parameter, &parameter["items"]] {
            found.extend(part["description"].as_str().into_iter().chain(choices(part)).flat_map(terms));
            parameter_terms(part, depth, found);
        }
    }
}

pub(super) fn parameters(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

pub(super) fn choices(parameter: &Value) -> impl Iterator<Item = &str> {
    parameter["enum"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn distinct_terms(text: &str) -> Vec<String> {
    let mut terms = terms(text);
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// Stems, less the filler. CJK text has no spaces to split on, so it gives each pair of neighbouring characters.
fn terms(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let mut terms = Vec::new();
    for word in words(head(text, TEXT_CHARS)) {
        if word.starts_with(is_cjk) {
            let chars: Vec<char> = word.chars().collect();
            terms.extend(chars.windows(chars.len().min(2)).map(String::from_iter));
        } else {
            let word = head(word, WORD_CHARS).to_lowercase();
            if !FILLER_WORDS.contains(word.as_str()) {
                terms.push(stemmer.stem(&word).into_owned());
            }
        }
    }
    terms
}

/// Splits at punctuation, at the edges of CJK text and inside identifiers: `getHTTPStatus`, but not `URLs`.
pub(super) fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for run in text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()) {
        let mut start = 0;
        for (before, (at, c)) in run.chars().zip(run.char_indices().skip(1)) {
            let heads_a_word = || run[at..].chars().skip(1).take(2).filter(|next| next.is_lowercase()).count() == 2;
            let hump = c.is_uppercase() && (before.is_lowercase() || heads_a_word());
            if hump || is_cjk(before) != is_cjk(c) {
                words.push(&run[start..at]);
                start = at;
            }
        }
        words.push(&run[start..]);
    }
    words
}

fn is_cjk(c: char) -> bool {
    matches!(c, '\u{3005}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}')
        || matches!(c, '\u{20000}'..='\u{3ffff}')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILES: [(&str, &str); 5] = [
        ("read_text_file", "Read a file as text."),
        ("write_file", "Write text to a file."),
        ("move_file", "Move or rename a file."),
        ("delete_directory", "Delete a directory and each file in it."),
        ("compress", "压缩文件夹"),
    ];

    fn index(tools: &[(&str, &str)]) -> Index {
        let schema = &Value::Null;
        let docs: Vec<_> =
            tools.iter().map(|&(name, description)| Doc { server: "box", name, description, schema }).collect();
        Index::new(&docs)
    }

    #[test]
    fn identifiers_and_cjk_are_split() {
        assert_eq!(words("getHTTPStatus list_URLs 读取PDF"), ["get", "HTTP", "Status", "list", "URLs", "读取", "PDF"]);
        assert_eq!(terms("Please list the files 文件夹"), ["list", "file", "文件", "件夹"]);
    }

    #[test]
    fn a_lone_tool_matches_only_its_own_task() {
        let index = index(&[("echo", "Echo text back unchanged.")]);
        assert!(matches!(index.rank("echo text", "").verdict, Verdict::Selected));
        assert!(matches!(index.rank("book a flight to Paris", "").verdict, Verdict::NoMatch));
    }

    #[test]
    fn a_small_catalog_is_ranked() {
        let files = index(&FILES);
        for (task, tool) in [("read a text file", 0), ("remove a folder", 3), ("请压缩这个文件", 4)] {
            assert_eq!(files.rank(task, "").best.first(), Some(&tool), "{task}");
        }
        assert!(matches!(files.rank("file", "").verdict, Verdict::Shortlist));
        for task in ["book a flight to Paris", "", "the ?"] {
            assert!(files.rank(task, "").best.is_empty(), "{task}");
        }
        assert!(index(&[]).rank("read", "").best.is_empty());
    }

    #[test]
    fn context_breaks_a_tie_but_does_not_overrule_the_task() {
        let files = index(&FILES);
        assert_eq!(files.rank("a file", "it needs renaming").best[0], 2);
        assert_eq!(files.rank("rename", "read text, write text, delete each directory").best[0], 2);
    }

    #[test]
    fn nested_parameters_are_searched_and_odd_schemas_are_harmless() {
        let nested = json!({"properties": {"rows": {"items": {"properties": {"unit": {"enum": [1, "kelvin"]}}}}}});
        let schemas = [json!({"properties": {"on": true}}), json!([3]), nested];
        let docs = schemas.each_ref().map(|schema| Doc { server: "", name: "set", description: "", schema });
        assert_eq!(Index::new(&docs).rank("set kelvin", "").best, [2, 0, 1]);
    }
}
