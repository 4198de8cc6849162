//! Makes traces with no server, and uses their pages in a browser.

pub mod browser;
pub mod correction;
pub mod job;
pub mod server;
