//! Values and key order, which must be exact on every server.

mod changes;
mod charsets;
mod collations;
mod columns;
mod json_values;
mod keyless;
mod keys;
mod labels;
mod values;
