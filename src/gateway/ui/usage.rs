//! Usage: tokens by day and model, the budget, and the audit log.

use askama::Template;
use axum::Router;
use axum::routing::get;
use indexmap::IndexMap;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::page::{Heading, Shown, Visit, render};
use super::show;
use crate::audit::Audit;
use crate::gateway::App;
use crate::store::{Entry, Stream};
use crate::usage::{Day, Tokens, by_day};

const DAYS: i32 = 30;
/// The chart has this many colours. Models past the last share it.
const COLOURS: usize = 6;

#[derive(Template)]
#[template(path = "usage.html")]
struct Usage<'a> {
    v: &'a Visit,
    /// A period's name, its tokens, and its limit.
    budgets: [(&'static str, u64, Option<u64>); 2],
    /// Most used first.
    models: IndexMap<(&'a str, &'a str), (Tokens, Option<f64>)>,
    days: &'a [Day],
    columns: Vec<Column>,
    top: u64,
}

struct Column {
    day: Date,
    bars: Vec<Bar>,
}

/// Its place is in hundredths of the chart's height, from the top.
struct Bar {
    colour: usize,
    y: f64,
    height: f64,
    title: String,
}

#[derive(Template)]
#[template(path = "records.html")]
pub struct Records<'a> {
    pub v: &'a Visit,
    pub entries: Vec<Entry<Audit>>,
    pub next: Option<String>,
    pub empty: &'static str,
}

pub fn routes() -> Router<App> {
    Router::new().route("/usage", get(tokens)).route("/usage/audit", get(audit))
}

fn heading() -> Heading {
    let tabs = &[("usage", "Tokens"), ("usage/audit", "Audit log")];
    Heading { tabs, ..Heading::new("Usage", "What your agents have used, and who did what.") }
}

async fn tokens(v: Visit) -> Shown {
    let (mut days, settings) = tokio::try_join!(by_day(&v.services().store), v.services().settings())?;
    let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
    let sum = |wanted: &dyn Fn(Date) -> bool| {
        days.iter().filter(|day| wanted(day.day)).map(|day| day.usage.tokens.total()).fold(0, u64::saturating_add)
    };
    let budgets = [
        ("Today", sum(&|day| day >= today), settings.budget.daily_tokens),
        ("This month", sum(&|day| day >= today.first_of_month()), settings.budget.monthly_tokens),
    ];
    let dates: Vec<Date> = (0..DAYS).rev().map(|ago| today.saturating_sub(ago.days())).collect();
    let top = round_up(dates.iter().map(|date| sum(&|day| day == *date)).max().unwrap_or(0));
    days.retain(|day| dates.contains(&day.day));

    let mut models = IndexMap::<_, (Tokens, Option<f64>)>::new();
    for Day { usage, .. } in &days {
        let (tokens, cost) = models.entry((&*usage.profile, &*usage.model)).or_default();
        tokens.add(usage.tokens);
        *cost = cost.iter().copied().chain(usage.cost).reduce(|a, b| a + b);
    }
    models.sort_by_key(|_, (tokens, _)| std::cmp::Reverse(tokens.total()));
    let column = |date: Date| {
        let (mut y, mut bars) = (100.0, Vec::new());
        for (place, (profile, model)) in models.keys().enumerate() {
            let own = |day: &&Day| day.day == date && day.usage.profile == *profile && day.usage.model == *model;
            let Some(total) = days.iter().find(own).map(|day| day.usage.tokens.total()) else { continue };
            let height = total as f64 / top as f64 * 100.0;
            y -= height;
            let title = format!("{}, {model}: {}", date.strftime("%b %-d"), show::counted(total, "token"));
            bars.push(Bar { colour: colour(&place), y, height, title });
        }
        Column { day: date, bars }
    };
    let columns = dates.into_iter().map(column).collect();
    v.page(heading(), render(&Usage { v: &v, budgets, models, days: &days, columns, top })).await
}

fn colour(place: &usize) -> usize {
    (*place).min(COLOURS - 1)
}

/// The next round number whose half is round too.
fn round_up(count: u64) -> u64 {
    let unit = 10u64.pow(count.max(10).ilog10());
    [1, 2, 3, 4, 6, 8, 10].map(|step| unit.saturating_mul(step)).into_iter().find(|top| *top >= count).unwrap_or(count)
}

/// Such as 1.5M.
fn short(count: u64) -> String {
    let (unit, letter) = [(1_000_000_000, "B"), (1_000_000, "M"), (1000, "k")]
        .into_iter()
        .find(|(unit, _)| count >= *unit)
        .unwrap_or((1, ""));
    format!("{}{letter}", count as f64 / unit as f64)
}

async fn audit(v: Visit) -> Shown {
    let page = v.services().store.journal.page(Stream::Audit, v.query("cursor").as_deref(), 100).await?;
    let empty = "Sign-ins, tool calls, approvals and changes of settings appear here.";
    v.page(heading(), render(&Records { v: &v, entries: page.items, next: page.next, empty })).await
}
