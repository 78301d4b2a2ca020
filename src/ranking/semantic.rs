//! The `semantic` ranker: nearness in meaning, with the lexical score added for the exact words a model blurs.
//!
//! The numbers here suit the cosines of the model in `embedder`. Another model needs them measured again.

use super::lexical::{self, CONTEXT, Index, choices, parameters, words};
use super::{Doc, Ranking};
use crate::text::head;

/// What a point of lexical score is worth beside the cosine.
const LEXICAL: f32 = 0.15;
/// The lead over the runner-up that makes a clear choice.
const LEAD: f32 = 0.1;
/// More than the model reads, so that nothing is lost and a huge text is not tokenized.
const TEXT_CHARS: usize = 1500;
const CHOICES_PER_PARAMETER: usize = 8;

/// What is embedded for a tool. The parameters come last because the model reads only the start of a long text.
pub fn tool_text(doc: &Doc) -> String {
    let parameters = parameters(doc.schema).map(|(name, parameter)| {
        let mut words = words(name);
        words.extend(choices(parameter).take(CHOICES_PER_PARAMETER));
        words.join(" ")
    });
    let parameters = parameters.collect::<Vec<_>>().join(", ");
    let (server, name) = (words(doc.server).join(" "), words(doc.name).join(" "));
    bounded(&format!("{server} {name}: {} {parameters}", doc.description))
}

/// The task, then the context if there is one: embedded apart, so that the context can weigh less.
pub fn query_texts(task: &str, context: &str) -> Vec<String> {
    let context = Some(bounded(context)).filter(|context| !context.is_empty());
    [bounded(task)].into_iter().chain(context).collect()
}

/// Ranks by the vectors of `query_texts`, and of `tool_text` for each doc of the index, in the same order.
pub fn rank(
    lexical: &Index,
    task: &str,
    context: &str,
    query_vectors: &[Vec<f32>],
    tool_vectors: &[Vec<f32>],
) -> Ranking {
    let mut scores = lexical.scores(task, context);
    for (score, tool) in scores.iter_mut().zip(tool_vectors) {
        let cosines = query_vectors.iter().zip([1.0, CONTEXT]).map(|(query, weight)| weight * dot(query, tool));
        *score = cosines.sum::<f32>() + LEXICAL * *score;
    }
    lexical::judge(&scores, floor(scores.len()), LEAD)
}

/// Below this score nothing matches. The more tools there are, the nearer the nearest one comes by chance.
fn floor(tools: usize) -> f32 {
    (0.15 + 0.05 * (tools as f32).log10()).clamp(0.2, 0.3)
}

fn bounded(text: &str) -> String {
    head(text.trim(), TEXT_CHARS).to_owned()
}

/// Keeps several sums, because the compiler may not reorder a single one into vector instructions.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 16;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let sums = a.iter().zip(b).fold([0.0; LANES], |sums, (a, b)| std::array::from_fn(|at| sums[at] + a[at] * b[at]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::Verdict;
    use super::*;

    #[test]
    fn texts_read_as_words() {
        let schema = &json!({"properties": {"cityName": {}, "unit": {"enum": ["celsius", 7]}}});
        let doc = Doc { server: "open-sky", name: "getForecast", description: "Tomorrow's weather.", schema };
        assert_eq!(tool_text(&doc), "open sky get Forecast: Tomorrow's weather. city Name, unit celsius");
        assert_eq!(query_texts("rain?", " "), ["rain?"]);
        assert_eq!(query_texts("rain?", "in Oslo"), ["rain?", "in Oslo"]);
    }

    #[test]
    fn meaning_leads_and_words_and_context_break_ties() {
        let docs =
            ["forecast", "translate"].map(|name| Doc { server: "", name, description: "", schema: &Value::Null });
        let index = Index::new(&docs);
        let tools = [vec![1.0, 0.0, 0.0], vec![0.0, 1.0, 0.0]];
        let ranked = |task, vectors: &[Vec<f32>]| rank(&index, task, "", vectors, &tools);
        let between = vec![0.6, 0.6, 0.53];

        let clear = ranked("will it rain", &tools);
        assert!(matches!(clear.verdict, Verdict::Selected) && clear.best[0] == 0);
        assert!(matches!(ranked("either", std::slice::from_ref(&between)).verdict, Verdict::Shortlist));
        assert_eq!(ranked("translate", std::slice::from_ref(&between)).best, [1, 0]);
        assert_eq!(ranked("either", &[between, tools[1].clone()]).best, [1, 0]);
        assert!(matches!(ranked("neither", &[vec![0.1, 0.1, 0.99]]).verdict, Verdict::NoMatch));
    }
}
