//! Tests that drive muaz from outside: the real binary, over its CLI and HTTP, against a scripted model.
//!
//! Those marked `ignore` need a server or a program that `scripts/test` provides.

mod support;

mod approvals;
mod cli;
mod compaction;
mod connectors;
#[cfg(target_os = "linux")]
mod containers;
mod crashes;
#[cfg(all(feature = "mongodb", feature = "dynamodb", feature = "kms"))]
mod databases;
mod files;
mod fuzz;
mod http;
#[cfg(target_os = "linux")]
mod hub;
mod layers;
mod mcp_gateway;
mod network;
mod openai;
mod operator;
mod pins;
mod plugins;
mod repl;
#[cfg(target_os = "linux")]
mod sandbox;
mod secrets;
mod settings;
mod shell;
mod stores;
mod streams;
mod telemetry;
mod turns;
mod web;
mod wires;
mod written;
mod yaml_lists;
