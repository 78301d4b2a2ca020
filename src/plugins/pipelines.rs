//! Pipelines: a YAML file each, in a plugin's `pipelines/`, which says which agents work in what order.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::agents::Agent;
use super::{Kind, Source, Summary, check_name};
use crate::error::{Error, Result};
use crate::services::Services;
use crate::text;

const MAX_STEPS: usize = 100;
const INPUT: &str = "input";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct PipelineFile {
    name: Option<String>,
    #[serde(default)]
    description: String,
    steps: Vec<Step>,
}

/// Runs are stored with a copy of each step.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = PipelineStep)]
pub struct Step {
    pub id: String,
    /// Once the pipeline has loaded, `@plugin/name`.
    pub agent: String,
    /// The steps that must finish first. Those that `input` names are added.
    #[serde(default)]
    pub needs: Vec<String>,
    /// If left out, the replies of the steps that it needs, or else the run's input.
    pub input: Option<String>,
}

pub struct Pipeline {
    pub name: String,
    pub description: String,
    pub steps: Vec<Step>,
    pub trusted: bool,
}

impl Pipeline {
    pub async fn load(services: &Services, address: &str) -> Result<Self> {
        Self::parse(services, &Source::find(services, Kind::Pipeline, address).await?).await
    }

    pub async fn parse(services: &Services, source: &Source) -> Result<Self> {
        let PipelineFile { description, mut steps, .. } = source.parse(|file: &PipelineFile| file.name.as_deref())?;
        link(&mut steps).map_err(|error| source.mistake(error))?;
        let loads = steps.iter_mut().map(|step| async move {
            let load = async {
                Agent::parse(
                    services,
                    &Source::find_for(services, Kind::Agent, &step.agent, Some(&source.plugin)).await?,
                )
                .await
            };
            step.agent = load.await.map_err(|error| source.blame(&format!("step `{}`", step.id), error))?.address;
            Result::<()>::Ok(())
        });
        futures_util::future::try_join_all(loads).await?;
        Ok(Self { name: source.name.clone(), description, steps, trusted: source.plugin.entry.trusted })
    }
}

impl Step {
    /// Its first message. What is filled in stays text, whatever braces it holds.
    pub fn message(&self, input: &str, replies: &HashMap<&str, &str>) -> Result<String> {
        let reply = |id: &str| replies.get(id).copied().unwrap_or_default();
        let value = |name: &str| name.strip_prefix("steps.").map_or(input, reply);
        let parts: Vec<&str> = match &self.input {
            Some(template) => text::placeholders(template, "{{", "}}")
                .flat_map(|(text, name)| [text, name.map_or("", value)])
                .collect(),
            None if self.needs.is_empty() => vec![input],
            None => self.needs.iter().flat_map(|id| ["\n\n", reply(id)]).skip(1).collect(),
        };
        // Measured before it is built: a template may repeat a large input many times.
        text::check_message(parts.iter().map(|part| part.len()).sum())?;
        Ok(parts.concat())
    }
}

/// Completes each step's `needs`, and refuses unknown names and cycles.
fn link(steps: &mut [Step]) -> Result<()> {
    if !(1..=MAX_STEPS).contains(&steps.len()) {
        return Err(Error::invalid(format_args!("a pipeline has 1 to {MAX_STEPS} steps")));
    }
    let ids: Vec<String> = steps.iter().map(|step| step.id.clone()).collect();
    for (at, step) in steps.iter_mut().enumerate() {
        check_name("step", &step.id)?;
        let mistake = |cause: String| Error::invalid(format_args!("step `{}`: {cause}", step.id));
        if ids[..at].contains(&step.id) {
            return Err(mistake("another step has this id".into()));
        }
        let names =
            text::placeholders(step.input.as_deref().unwrap_or_default(), "{{", "}}").filter_map(|(_, name)| name);
        let mut needs = step.needs.clone();
        for name in names.filter(|name| *name != INPUT) {
            let unknown = || {
                mistake(format!("`{{{{ {} }}}}` is not known", text::head(name, 64)))
                    .hint("use `{{ input }}` or `{{ steps.ID }}`")
            };
            needs.push(name.strip_prefix("steps.").ok_or_else(unknown)?.into());
        }
        if let Some(unknown) = needs.iter().find(|id| !ids.contains(id)) {
            let error = mistake(format!("there is no step `{}`", text::head(unknown, 64)));
            return Err(error.hint(format_args!("the steps are: {}", ids.join(", "))));
        }
        let mut seen = HashSet::new();
        needs.retain(|id| seen.insert(id.clone()));
        step.needs = needs;
    }
    let mut ordered: HashSet<&String> = HashSet::new();
    let can_go = |step: &&Step, ordered: &HashSet<&String>| {
        !ordered.contains(&step.id) && step.needs.iter().all(|id| ordered.contains(id))
    };
    while let Some(step) = steps.iter().find(|step| can_go(step, &ordered)) {
        ordered.insert(&step.id);
    }
    let stuck: Vec<&str> = ids.iter().filter(|id| !ordered.contains(id)).map(String::as_str).collect();
    if stuck.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format_args!("these steps could never begin, because of a cycle: {}", stuck.join(", "))))
}

pub async fn list(services: &Services) -> Result<Vec<Summary>> {
    Source::list(
        services,
        Kind::Pipeline,
        |source| async move { Ok(Pipeline::parse(services, &source).await?.description) },
    )
    .await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn step(id: usize, needs: &[usize], input: Option<&str>) -> Step {
        let needs = needs.iter().map(|id| format!("s{id}")).collect();
        Step { id: format!("s{id}"), agent: "starter".into(), needs, input: input.map(String::from) }
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn exactly_the_graphs_with_a_cycle_are_refused(needs in prop::collection::vec(prop::collection::vec(0..5usize, 0..2), 5)) {
            let in_a_cycle = |start: usize| {
                std::iter::successors(needs[start].first(), |at| needs[**at].first()).take(5).any(|at| *at == start)
            };
            let mut steps: Vec<Step> = needs.iter().enumerate().map(|(id, needs)| step(id, needs, None)).collect();
            prop_assert_eq!(link(&mut steps).is_err(), (0..5).any(in_a_cycle));
        }

        #[test]
        fn what_is_filled_in_stays_text(input in r"(\{\{ steps\.s0 \}\}|\{\{|\}\}|a){0,6}") {
            let message = step(1, &[], Some("<{{input}}|{{ steps.s0 }}>")).message(&input, &[("s0", "{{ input }}")].into());
            prop_assert_eq!(message.unwrap(), format!("<{input}|{{{{ input }}}}>"));
        }
    }
}
