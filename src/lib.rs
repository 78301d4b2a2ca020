//! muaz, a self-hosted gateway for AI agents. `docs/architecture.md` is the map.
//!
//! The library exists for the binary and its tests, and promises no stable interface.

pub mod agent;
pub mod audit;
pub mod cli;
pub mod connectors;
pub mod deployment;
pub mod downloads;
pub mod egress;
pub mod error;
pub mod gateway;
pub mod hub;
pub mod identity;
pub mod manage;
pub mod mcp_gateway;
pub mod operator;
pub mod plugins;
pub mod process;
pub mod providers;
pub mod ranking;
pub mod redact;
pub mod secrets;
pub mod services;
pub mod settings;
pub mod store;
pub mod telemetry;
pub mod text;
pub mod tools;
pub mod usage;
pub mod workspace;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
