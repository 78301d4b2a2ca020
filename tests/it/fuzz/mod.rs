//! The parsers that muaz has of its own, fed with samples that are cut, repeated and spliced.
//!
//! Each test runs one quick batch of seeded cases. With `FUZZ_SECS` it goes on with further seeds for that long.

mod files;
mod names;
mod streams;
mod texts;

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use crate::support::seeded;

/// Tokens that trouble any parser of text.
const AWKWARD: &[&str] =
    &["\n", "\r\n", "\r", " ", "\t", "\0", "é", "😀", "\u{a0}", "\u{feff}", "\u{2028}", "\"", "'", "\\", "0", "-"];

fn check<S: Strategy>(batch: u32, inputs: S, holds: impl Fn(S::Value)) {
    let seconds = std::env::var("FUZZ_SECS").map_or(0, |seconds| seconds.parse().unwrap());
    let (end, mut batches) = (Instant::now() + Duration::from_secs(seconds), 0);
    while batches == 0 || Instant::now() < end {
        let config = Config { rng_seed: RngSeed::Fixed(batches), max_shrink_time: 5000, ..seeded(batch) };
        let outcome = TestRunner::new(config).run(&inputs, |input| {
            holds(input);
            Ok(())
        });
        if let Err(TestError::Fail(cause, input)) = &outcome {
            panic!("with seed {batches}: {cause}\ninput: {input:?}");
        }
        outcome.unwrap();
        batches += 1;
    }
    println!("{} cases of {}", batches * u64::from(batch), std::thread::current().name().unwrap());
}

/// Up to `most` of these tokens and the awkward ones, in any order.
fn soup(tokens: &[&'static str], most: usize) -> impl Strategy<Value = String> + use<> {
    let token = prop_oneof![3 => select(tokens.to_vec()), 1 => select(AWKWARD)];
    prop::collection::vec(token, 0..=most).prop_map(|tokens| tokens.concat())
}

/// One of the samples, with a few spans replaced by tokens or by other spans of it.
fn mutated_bytes(samples: Vec<Vec<u8>>, tokens: &[&'static str]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let span = || (any::<Index>(), prop_oneof![3 => 0..3usize, 1 => 0..40usize]);
    let change = (span(), prop::option::weighted(0.25, span()), soup(tokens, 2));
    (select(samples), prop::collection::vec(change, 0..5)).prop_map(|(mut bytes, changes)| {
        for (old, copied, tokens) in changes {
            let range = |(at, length): (Index, usize)| {
                let start = at.index(bytes.len() + 1);
                start..bytes.len().min(start + length)
            };
            let (old, new) = (range(old), copied.map_or(tokens.into_bytes(), |span| bytes[range(span)].to_vec()));
            bytes.splice(old, new);
        }
        bytes
    })
}

fn mutated(samples: &[&str], tokens: &[&'static str]) -> impl Strategy<Value = String> + use<> {
    let samples = samples.iter().map(|sample| sample.as_bytes().to_vec()).collect();
    mutated_bytes(samples, tokens).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

const JSON: &[&str] = &["{", "}", "[", "]", ",", ":", "null", "1e999", "-1", "\"a\"", "{}", "[]", "true", "\\u0000"];

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
