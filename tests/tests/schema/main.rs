//! Schema changes against a real server.

mod bystanders;
mod copies;
mod differential;
mod in_place;
mod left_out;
mod lifecycle;
mod rereads;
mod sessions;
mod support;
mod swaps;
mod unlogged;
