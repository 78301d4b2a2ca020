//! Tokens used: one journal record for each model call, summed by day (UTC) and model.
//!
//! Whoever finds many settled records to sum saves the sums as a document, so the next reader starts
//! from there and a budget check does not grow with the scope's age.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Code, Result};
use crate::settings::config::Budget;
use crate::settings::models::Model;
use crate::store::{Entry, Store, Stream};
use crate::text;

/// A cache of the journal, which an import must discard.
pub const SUMS: &str = "state/usage-sums.json";
/// No record arrives later than this after its own time, whatever the clocks and the retries.
const SETTLED: SignedDuration = SignedDuration::from_mins(2);
const WORTH_SAVING: usize = 100;

/// `input_tokens` includes the tokens read from and written to the provider's cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Tokens {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    #[serde(skip)]
    pub cache_write_tokens: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub profile: String,
    pub model: String,
    #[serde(flatten)]
    pub tokens: Tokens,
    /// Null unless the profile stated its prices.
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Day {
    #[schema(value_type = String, format = Date)]
    pub day: Date,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Default, Serialize, Deserialize)]
struct Sums {
    through: Timestamp,
    days: Vec<Day>,
}

/// What is left of a budget.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    budget: Budget,
    today: u64,
    this_month: u64,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub fn add(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
    }
}

impl Usage {
    pub fn new(model: &Model, tokens: Tokens) -> Self {
        let cost = model.profile.prices.map(|prices| {
            let fresh =
                tokens.input_tokens.saturating_sub(tokens.cached_tokens).saturating_sub(tokens.cache_write_tokens);
            let parts = [
                (fresh, prices.input),
                (tokens.cached_tokens, prices.cached_input.unwrap_or(prices.input)),
                (tokens.cache_write_tokens, prices.cache_write.unwrap_or(prices.input)),
                (tokens.output_tokens, prices.output),
            ];
            parts.iter().map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6
        });
        Self { profile: model.profile_name.clone(), model: model.id.clone(), tokens, cost }
    }
}

/// Usage by day and model, newest day first.
pub async fn by_day(store: &Store) -> Result<Vec<Day>> {
    // Those that the saved sums leave out nearly always fit in this page.
    let (saved, newest) =
        tokio::try_join!(store.documents.get(SUMS), store.journal.page(Stream::Usage, None, 2 * WORTH_SAVING))?;
    let sums: Sums = saved.as_ref().and_then(|saved| serde_json::from_slice(&saved.bytes).ok()).unwrap_or_default();
    let through = (Timestamp::now() - SETTLED).max(sums.through);
    let (mut settled, mut recent, mut count) = (Table::default(), Table::default(), 0);
    sums.days.into_iter().for_each(|day| settled.add(day));
    let visit = |entry: Entry<Usage>| {
        let day = Day { day: utc_day(entry.at), usage: entry.body };
        if entry.at > through {
            recent.add(day);
        } else if entry.at > sums.through {
            settled.add(day);
            count += 1;
        }
        Ok(entry.at > sums.through - SETTLED)
    };
    store.journal.walk_from(Stream::Usage, newest, visit).await?;
    if count >= WORTH_SAVING {
        let sums = Sums { through, days: settled.0.values().cloned().collect() };
        // Only a cache, so a full disk is no reason to fail.
        if let Err(error) = store.documents.swap(SUMS, saved.as_ref(), Some(text::to_json(&sums).into())).await {
            tracing::warn!("{error}");
        }
    }
    recent.0.into_values().for_each(|day| settled.add(day));
    Ok(settled.0.into_values().rev().collect())
}

impl Allowance {
    pub async fn load(store: &Store, budget: Budget) -> Result<Self> {
        if budget == Budget::default() {
            return Ok(Self::default());
        }
        let (days, today) = (by_day(store).await?, utc_day(Timestamp::now()));
        let since = |first: Date| {
            days.iter().filter(|day| day.day >= first).map(|day| day.usage.tokens.total()).fold(0, u64::saturating_add)
        };
        Ok(Self { budget, today: since(today), this_month: since(today.first_of_month()) })
    }

    pub fn spend(&mut self, tokens: Tokens) {
        self.today = self.today.saturating_add(tokens.total());
        self.this_month = self.this_month.saturating_add(tokens.total());
    }

    pub fn check(&self) -> Result<()> {
        let limits = [
            ("daily_tokens", self.budget.daily_tokens, self.today),
            ("monthly_tokens", self.budget.monthly_tokens, self.this_month),
        ];
        for (key, limit, used) in limits {
            if let Some(limit) = limit.filter(|limit| used >= *limit) {
                let cause = format!("{used} tokens are used, and `budget.{key}` is {limit}");
                return Err(Code::BudgetExceeded.error(cause).hint("days and months are counted in UTC"));
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Table(BTreeMap<(Date, String, String), Day>);

impl Table {
    fn add(&mut self, day: Day) {
        let Usage { profile, model, tokens, cost } = day.usage.clone();
        let sum = |known: &mut Day| {
            known.usage.tokens.add(tokens);
            known.usage.cost = known.usage.cost.into_iter().chain(cost).reduce(|a, b| a + b);
        };
        self.0.entry((day.day, profile, model)).and_modify(sum).or_insert(day);
    }
}

fn utc_day(at: Timestamp) -> Date {
    at.to_zoned_datetime(TimeZone::UTC).date()
}
